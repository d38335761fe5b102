#pragma once

#include "core/json.hpp"
#include "schedule/runner.hpp"

// Runner's calls as JSON messages. It joins builds of different versions, so it is a format:
// see docs/architecture.md.
namespace torchlap::detail {

inline constexpr int kProtocolVersion = 1;

/// Carries out one request. An exception becomes the reply's "error".
Json reply_to(const std::function<Runner&()>& runner, const Json& request);
/// What `reply` returns, or its exception as an "error".
Json reply_or_error(const std::function<Json()>& reply);
/// Throws what the other side threw.
void throw_if_error(const Json& reply);

Json to_json(const Timeline& timeline);
Timeline timeline_from_json(const Json& object);
MarkedSteps marked_steps_from_json(const Json& list);
Json to_json(const Slot& slot);
Json to_json(const Sample& sample);
Sample sample_from_json(const Json& object);

/// A runner that is somewhere else.
class RemoteRunner : public Runner {
 public:
  Plan describe() override;
  Loaded load() override;
  Prepared prepare(const CellRequest& request) override;
  std::vector<Sample> sample(const std::string& workload, std::span<const Slot> slots) override;
  CellResult probe(CellResult cell) override;
  void release() override;
  CellResult profile(CellResult cell) override;
  void report(const Results& results) override;

  /// Sends a request, and returns the reply.
  virtual Json exchange(const Json& request) = 0;

 private:
  template <class Read>
  auto ask(const Json& request, const Read& read);
};

}  // namespace torchlap::detail
