#pragma once

#include <span>

#include "schedule/watched_run.hpp"
#include "torchlap/results/breakdown.hpp"

namespace torchlap::detail {

/// A path with "*" for each name that is a number, which like layers share.
std::string like_layers_of(const std::string& path);

/// The kind that holds most of the time of these entries, or "".
std::string main_kind(std::span<const WatchedTime* const> times);

/// From one or more runs of a cell. Each time is the median of the runs'.
std::vector<BreakdownRow> breakdown_of(std::span<const WatchedRun> runs);

}  // namespace torchlap::detail
