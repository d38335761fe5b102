#pragma once

#include "schedule/clocked_runs.hpp"
#include "schedule/runner.hpp"

namespace torchlap::detail {

/// Takes the rounds of one workload in which calls are timed. Each backend has a whole run to
/// itself.
class CallRounds {
 public:
  /// It times the calls that set `calls_of` apart from the baseline. `target` words them, and is
  /// empty for attention.
  CallRounds(CellRunner& runner, std::string workload, std::string baseline, std::string calls_of,
             std::string target);

  /// Runs the slots of one round, and times the calls of the kept ones. The round must have the
  /// baseline, and no backend that has missed an earlier round. Returns the backends that cannot be
  /// paired by calls, each with the reason. Throws Unsupported if the baseline cannot.
  std::map<std::string, std::string> take(std::vector<Slot> slots);

  /// Compares a backend's rounds so far with the baseline's. It must have had one.
  PairedCalls paired_calls(const std::string& backend) const;
  /// The baseline's share of its time in the calls, in percent, once there has been a round.
  /// `sample_s` is what a run takes when nothing watches.
  double share_of_calls(double sample_s) const;

 private:
  struct Side {
    StretchMarks marks;
    std::vector<RunTimes> runs{};
  };

  Sample run_alone(const std::string& backend, MarkedSteps marked);
  Side& side_of(const std::string& backend);
  void add(const std::string& backend, Sample sample);

  CellRunner& runner_;
  std::string workload_;
  std::string baseline_;
  std::string calls_of_;
  std::string target_;
  std::map<std::string, Side> sides_;
};

}  // namespace torchlap::detail
