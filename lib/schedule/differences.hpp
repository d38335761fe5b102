#pragma once

#include <span>

#include "schedule/watched_run.hpp"
#include "torchlap/results/breakdown.hpp"

namespace torchlap::detail {

/// The layers in which a backend's runs differ from the baseline's of the same rounds, the largest
/// first. docs/reference/breakdown.md has the method.
std::vector<LayerDifference> differences_of(std::span<const WatchedRun> baseline,
                                            std::span<const WatchedRun> backend);

}  // namespace torchlap::detail
