#pragma once

#include <list>

#include "schedule/round_layout.hpp"
#include "schedule/rounds.hpp"
#include "schedule/sample_log.hpp"

namespace torchlap::detail {

/// A cell that has passed its check. The caller's copy changes only when it ends.
struct ScheduledCell {
  CellResult* destination;
  CellResult cell;
  RoundLayout::WarmedCell warmed;
  /// Why it cannot be paired by calls, or "".
  std::string unpairable;
  /// Whether that came to light only when it was tried.
  bool declined_calls = false;
  SampleLog every_round;
  SampleLog unthrottled_rounds;
  /// Seconds a call, in the slowest of each so far.
  double slowest_sample = 0;
  double slowest_lead_in = 0;

  void note_failure(const Sample& sample) {
    if (sample.status != Status::ok && cell.status == Status::ok) {
      cell.status = sample.status;
      cell.reason = sample.reason;
    }
  }
};

/// The first is the baseline.
using ScheduledCells = std::list<ScheduledCell>;

/// Hands the cells that are no longer `ok` back to the caller.
inline void drop_ended(ScheduledCells& cells, const RoundsContext& context) {
  cells.remove_if([&](ScheduledCell& scheduled) {
    if (scheduled.cell.status == Status::ok) {
      return false;
    }
    *scheduled.destination = std::move(scheduled.cell);
    context.ended(*scheduled.destination);
    return true;
  });
}

}  // namespace torchlap::detail
