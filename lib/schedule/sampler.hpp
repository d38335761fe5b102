#pragma once

#include <list>

#include "results/evidence.hpp"
#include "schedule/call_rounds.hpp"
#include "schedule/round_layout.hpp"
#include "schedule/rounds.hpp"
#include "schedule/sample_log.hpp"

namespace torchlap::detail {

/// What is kept of a cell only while it is measured. Its result gets the medians at the end.
struct CellState {
  RoundLayout::WarmedCell warmed;
  /// Why the cell cannot be paired by calls, or "".
  std::string unpairable;
  /// As in Prepared.
  std::string timed_calls{};
  bool can_be_watched = false;
  /// Whether `unpairable` came to light only when pairing was tried.
  bool declined_calls = false;
  /// What the rounds that time the calls had shown at the last look.
  std::optional<PairedCalls> paired_calls;
  SampleLog every_round;
  SampleLog unthrottled_rounds;
  /// Seconds a call, in the slowest sample and the slowest lead-in so far.
  double slowest_sample = 0;
  double slowest_lead_in = 0;
};

/// A cell that has passed its check.
struct ScheduledCell {
  /// The caller's cell. It stays `pending` until `result` is final, so that a lost worker leaves it
  /// ready for another attempt.
  CellResult* destination;
  CellResult result;
  CellState state;

  /// Ends the cell if the sample failed.
  void note_failure(const Sample& sample);
};

/// The first is the baseline.
using ScheduledCells = std::list<ScheduledCell>;

/// Hands the cells that are no longer `ok` back to the caller.
void drop_ended(ScheduledCells& cells, const RoundsContext& context);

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
  /// The whole rounds that give the time of a cell that is paired by calls, where the budget has
  /// room.
  static constexpr std::int64_t kMinWholeRounds = 3;

  Seconds spent() const { return context_.now() - start_; }
  Seconds round_duration() const;
  std::int64_t rounds_needed() const;
  /// Every cell but the baseline.
  auto contenders() const { return std::ranges::subrange(std::next(cells_.begin()), cells_.end()); }
  const SampleLog& log_of(const ScheduledCell& scheduled) const;
  /// The times that the cell has so far, as the statistics take them.
  CellResult times_of(const ScheduledCell& scheduled) const;
  std::vector<double> ratios_of(const ScheduledCell& contender) const;
  Evidence evidence_on(const ScheduledCell& contender) const;

  /// Takes whole rounds until `stop` says so between two, or no more are wanted.
  void take_rounds(const std::function<bool()>& stop);
  void take_round();
  /// Times with and without launch gaps must never meet, so the samples so far are dropped.
  void start_over_unheld(const std::string& culprit);
  /// The rounds that must still be taken, whatever the time.
  std::int64_t rounds_owed() const;
  bool is_resolved() const;
  std::string opening_notice() const;

  bool may_pair_calls(const ScheduledCell& contender) const;
  bool all_may_pair_calls() const;
  bool should_pair_calls() const;
  /// The part of the budget, counted from its start, that is not kept for whole rounds.
  Seconds calls_deadline() const;
  bool wants_first_call_round(const ScheduledCell& contender, Seconds deadline) const;
  bool wants_next_call_round(const ScheduledCell& contender, Seconds deadline) const;
  /// Takes one round, and drops from `wanted` those that prove unfit for it.
  void take_call_round(std::map<std::string, CallRounds>& calls,
                       std::vector<ScheduledCell*>& wanted);
  /// For the backends among `wanted` that have these `timed_calls`.
  void take_round_of(const std::string& timed_calls, CallRounds& calls,
                     std::vector<ScheduledCell*>& wanted);
  /// A swap that whole rounds have judged still gets its share of the time, and its cost by shape.
  void take_rounds_for_shapes();
  void note_shares(const std::map<std::string, CallRounds>& calls);
  void take_call_rounds();

  void summarise(ScheduledCell& scheduled);

  CellRunner& runner_;
  const RoundsContext& context_;
  const Settings& settings_;
  ScheduledCells& cells_;
  RoundLayout layout_;
  /// 0 when the user has set the number of rounds.
  Seconds budget_;
  Seconds start_;
  Seconds in_rounds_{};
  std::int64_t rounds_ = 0;
  std::int64_t throttled_rounds_ = 0;
  std::string throttle_reason_;
  std::int64_t call_rounds_ = 0;
};

}  // namespace torchlap::detail
