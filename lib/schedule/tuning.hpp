#pragma once

#include "schedule/rounds.hpp"

namespace torchlap::detail {

/// Prepares a cell. If its backend has configurations, it first searches for the fastest that is
/// right. Only that one's name is kept, so that the luck which made it win is not in the result.
TORCHLAP_API Prepared tune_and_prepare(
    CellRunner& runner, CellRequest request, const Settings& settings,
    const std::function<Seconds()>& now = monotonic_now,
    const std::function<void()>& between_samples = [] {});

}  // namespace torchlap::detail
