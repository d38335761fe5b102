#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <unordered_map>

#include "run/bound_cell.hpp"
#include "run/cell_binder.hpp"
#include "run/study_plan.hpp"
#include "run/workload_check.hpp"
#include "timing/roofline.hpp"

#include "torchlap/export.hpp"

namespace torchlap::detail {

/// Runs cells in this process.
class TORCHLAP_API LocalRunner : public Runner {
 public:
  /// `heartbeat` is given the request's current slot before every call. Only a worker has one.
  /// Throws InputError.
  explicit LocalRunner(StudyParts parts, std::function<void(std::int64_t)> heartbeat = {});
  LocalRunner(const LocalRunner&) = delete;
  LocalRunner& operator=(const LocalRunner&) = delete;
  ~LocalRunner() override;

  Plan describe() override;
  Loaded load() override;
  Prepared prepare(const CellRequest& request) override;
  std::vector<Sample> sample(const std::string& workload, std::span<const Slot> slots) override;
  CellResult probe(CellResult cell) override;
  void release() override;
  CellResult profile(CellResult cell) override;
  void report(const Results& results) override;

  at::Device device() const { return timing_.device(); }
  /// Puts the study's threads back, where the last cell that ran had its own.
  void restore_threads() const;

 private:
  /// What lives for one workload. Cells go first, since they use the rest.
  struct Current {
    const Workload& workload;
    CellBinder binder;
    WorkloadCheck check;
    /// The first backend that was ready to be timed.
    std::string first;
    /// Why no further cell can be checked against it.
    std::optional<std::string> spoiled;
    std::map<std::string, std::unique_ptr<BoundCell>> cells;
    /// Of the backend that is being tuned, by configuration.
    std::map<std::int64_t, std::unique_ptr<BoundCell>> candidates;
  };
  Current& enter(const std::string& workload);
  Prepared prepare_once(const CellRequest& request);
  /// Throws WrongResult for a cell that remembers prompts, or has changed what the others use.
  void judge_shared_work(BoundCell& cell, CellResult& result);
  /// It measures the device's ceilings when first called.
  LeastTime least_time();
  /// The cold run and the check.
  void first_runs(BoundCell& cell, const CellRequest& request, Prepared& prepared);

  ResolvedStudy study_;
  PipelineCopies pipelines_{study_};
  std::function<void(std::int64_t)> heartbeat_;
  std::int64_t slot_ = 0;
  TimingSetup timing_;
  std::unordered_map<std::string, const Workload*> workloads_;
  std::optional<int> threads_before_;
  std::unique_ptr<DeviceMonitor> monitor_;
  Ceilings ceilings_;
  std::optional<Current> current_;
};

}  // namespace torchlap::detail
