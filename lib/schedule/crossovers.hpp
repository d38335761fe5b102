#pragma once

#include "schedule/call_log.hpp"
#include "schedule/runner.hpp"

namespace torchlap::detail {

/// Pairs one workload's backends with its baseline by calls. A crossover is two mixed runs that
/// give each call to each of two kernels.
class Crossovers {
 public:
  Crossovers(CellRunner& runner, std::string workload, Slot baseline_run);

  /// Adds one to the log. Throws Unsupported if this backend cannot be paired by calls.
  void take(const std::string& backend, std::uint64_t seed);
  const CallLog& log() const { return log_; }

 private:
  Timeline run_mixed(const std::string& backend, const Mix& mix);

  CellRunner& runner_;
  std::string workload_;
  Slot baseline_run_;
  /// Chosen from the first mixed run.
  std::vector<std::int64_t> blocks_;
  CallLog log_;
};

}  // namespace torchlap::detail
