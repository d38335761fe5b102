#pragma once

#include "workers/messages.hpp"

// Runner's calls as JSON messages, which docs/architecture.md describes.
namespace torchlap::detail {

/// Raise it with any change to a message. A worker of another version is refused.
inline constexpr int kProtocolVersion = 4;

/// Carries out one request. An exception becomes the reply's "error".
Json reply_to(const std::function<Runner&()>& runner, const Json& request);
/// What `reply` returns, or its exception as an "error".
Json reply_or_error(const std::function<Json()>& reply);
/// Throws what the other side threw.
void throw_if_error(const Json& reply);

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
  /// Sends `fields` with the key "op". Gives the reply, or its `key`, or throws its error.
  template <class Reply = Json>
  Reply ask(const char* op, Json fields = Json::object(), const char* key = nullptr);
};

}  // namespace torchlap::detail
