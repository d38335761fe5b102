#pragma once

#include "schedule/sampler.hpp"

// Runs whose layers and operators are timed. They come after the rounds, and are no samples.
namespace torchlap::detail {

/// Watches the baseline or, to explain, every cell in rounds.
WatchedRuns take_watched_runs(CellRunner& runner, ScheduledCells& cells,
                              const RoundsContext& context);

/// Gives each cell that has runs its breakdown, and all but the first their explanation.
/// `allowance` is as for `differences_of`.
void add_explanations(std::span<CellResult* const> cells, const WatchedRuns& runs,
                      double allowance = 0);

}  // namespace torchlap::detail
