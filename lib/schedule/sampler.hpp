#pragma once

#include "results/evidence.hpp"
#include "schedule/call_rounds.hpp"
#include "schedule/scheduled_cell.hpp"

namespace torchlap::detail {

/// Samples the warm cells of one workload until they have their verdicts or the time is spent: in
/// whole rounds, and in rounds that time the calls where those cannot resolve.
class Sampler {
 public:
  /// `cells` must not be empty. Those that fail are dropped from it.
  Sampler(CellRunner& runner, const RoundsContext& context, ScheduledCells& cells);

  /// Leaves each cell with its samples, their medians and any warnings.
  void run();
  std::int64_t rounds() const { return rounds_; }

 private:
  Seconds spent() const { return context_.now() - start_; }
  Seconds round_duration() const;
  std::int64_t rounds_needed() const;
  /// All but the baseline.
  auto contenders() { return std::ranges::subrange(std::next(cells_.begin()), cells_.end()); }
  const SampleLog& log_of(const ScheduledCell& scheduled) const;
  std::vector<double> ratios_of(ScheduledCell& contender);
  Evidence evidence_on(ScheduledCell& contender);

  /// Until `stop` says so between two rounds, or no more are wanted.
  void take_rounds(const std::function<bool()>& stop);
  void take_round();
  /// Times with and without launch gaps must never meet, so the samples so far are dropped.
  void start_over_unheld(const std::string& culprit);
  /// The rounds that must still be taken, whatever the time.
  std::int64_t rounds_owed();
  bool is_resolved();
  std::string opening_notice();

  bool may_pair_calls(const ScheduledCell& contender) const;
  bool all_may_pair_calls();
  bool should_pair_calls();
  /// The part of the budget, counted from its start, that is not kept for whole rounds.
  Seconds calls_deadline();
  bool wants_first_call_round(ScheduledCell& contender, Seconds deadline);
  bool wants_next_call_round(ScheduledCell& contender, Seconds deadline);
  /// Takes one round, and drops from `wanted` those that prove unfit for it.
  void take_call_round(CallRounds& calls, std::vector<ScheduledCell*>& wanted);
  void take_call_rounds();

  void summarise(ScheduledCell& scheduled);

  CellRunner& runner_;
  const RoundsContext& context_;
  const Settings& settings_;
  ScheduledCells& cells_;
  RoundLayout layout_;
  /// 0 when the rounds are counted.
  Seconds budget_;
  Seconds start_;
  Seconds in_rounds_{};
  std::int64_t rounds_ = 0;
  std::int64_t throttled_rounds_ = 0;
  std::string throttle_reason_;
  std::int64_t call_rounds_ = 0;
};

}  // namespace torchlap::detail
