#pragma once

#include <span>

#include "schedule/watched_run.hpp"
#include "torchlap/results/breakdown.hpp"

namespace torchlap::detail {

/// The layers in which a backend's runs differ from the baseline's of the same rounds, the largest
/// first. docs/reference/breakdown.md has the method. `allowance` is the share of a row's time by
/// which the two sides may differ for no reason, as two processes do.
std::vector<LayerDifference> differences_of(std::span<const WatchedRun> baseline,
                                            std::span<const WatchedRun> backend,
                                            double allowance = 0);

}  // namespace torchlap::detail
