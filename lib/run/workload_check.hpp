#pragma once

#include <map>
#include <optional>
#include <string>

#include "run/check.hpp"
#include "run/study_plan.hpp"

namespace torchlap::detail {

/// Decides which of one workload's cells may be timed, and keeps the outputs that they are held to.
class WorkloadCheck {
 public:
  WorkloadCheck(const ResolvedStudy& study, const Workload& workload)
      : study_(study), workload_(workload) {}

  /// Whether outputs are checked. A backend that has no effect is found either way.
  bool is_on() const { return study_.options.check && workload_.check; }

  /// After the cell's cold run: marks `result` as wrong or unused if it is, and adds warnings.
  /// Processes share their baseline through `baseline_file`, unless that is empty.
  void judge(BoundCell& cell, const std::string& baseline_file, CellResult& result);

 private:
  void check(BoundCell& cell, std::string baseline_file, CellResult& result);

  const ResolvedStudy& study_;
  const Workload& workload_;
  /// By their trials' `input_key`.
  std::map<std::string, std::optional<Baseline>> baselines_;
};

}  // namespace torchlap::detail
