#pragma once

#include "results/evidence.hpp"
#include "schedule/crossovers.hpp"
#include "schedule/scheduled_cell.hpp"

namespace torchlap::detail {

/// Samples the warm cells of one workload until they have their verdicts or the time is spent: in
/// whole rounds, and in crossovers where those cannot resolve.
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
  Seconds crossover_deadline();
  bool wants_crossover(ScheduledCell& contender, Seconds deadline);
  /// Of those that want one, the first with the fewest.
  ScheduledCell* next_crossover(Seconds deadline);
  void take_crossovers();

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
  std::optional<Crossovers> crossovers_;
};

}  // namespace torchlap::detail
