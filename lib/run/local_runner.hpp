#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "run/bound_cell.hpp"
#include "run/check.hpp"
#include "run/study_plan.hpp"
#include "timing/roofline.hpp"

namespace torchlap::detail {

/// Runs cells in this process.
class LocalRunner : public Runner {
 public:
  /// `heartbeat` is given the request's current slot before every call. Throws InputError.
  explicit LocalRunner(StudyParts parts, std::function<void(std::int64_t)> heartbeat = {});
  LocalRunner(const LocalRunner&) = delete;
  LocalRunner& operator=(const LocalRunner&) = delete;
  ~LocalRunner() override;

  Plan describe() override { return study_.plan(); }
  Loaded load() override;
  Prepared prepare(const std::string& workload, const std::string& backend,
                   const std::string& baseline_file) override;
  std::vector<Sample> sample(const std::string& workload, std::span<const Slot> slots) override;
  CellResult probe(CellResult cell) override;
  void release() override;
  CellResult profile(CellResult cell) override;
  void report(const Results& results) override;

  at::Device device() const { return bench_.device(); }

 private:
  /// What lives for one workload. Cells go first, since they use the rest.
  struct Current {
    const Workload& workload;
    SharedState shared;
    std::optional<Baseline> baseline;
    /// The first backend that was ready to be timed.
    std::string first;
    std::map<std::string, std::unique_ptr<BoundCell>> cells;
  };
  struct Outcome {
    Status status = Status::ok;
    std::string reason;
  };

  Current& enter(const std::string& workload);
  const Backend& backend_named(const std::string& name) const;
  /// Turns an exception into a status. Throws ProcessLost if the device no longer works.
  Outcome attempt(const std::string& backend, const std::function<void()>& work);
  BoundCell& bind(Backend backend, const std::string& baseline_file, CellResult& result);
  void check(BoundCell& cell, const std::string& baseline_file, CellResult& result);
  Timeline run_mixed(const Slot& slot);
  /// Lays the fastest configuration over the backend's parameters. False if none works.
  bool tune(Backend& backend, const std::string& baseline_file, CellResult& result);

  ResolvedStudy study_;
  std::function<void(std::int64_t)> heartbeat_;
  std::int64_t slot_ = 0;
  Bench bench_;
  std::map<std::string, Backend> backends_;
  std::unordered_map<std::string_view, const Workload*> workloads_;
  std::optional<int> threads_before_;
  std::unique_ptr<DeviceMonitor> monitor_;
  Ceilings ceilings_;
  Marks marks_;
  std::optional<Current> current_;
};

}  // namespace torchlap::detail
