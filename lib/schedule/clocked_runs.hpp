#pragma once

#include "schedule/stretches.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// The part that holds what a backend adds outside its calls.
inline constexpr const char* kAfterAttention = "after attention";

using RunTimes = std::vector<GroupTimes>;

/// Brings each of a backend's runs to the speed that the machine had in the baseline's run of the
/// same round, and says what is left of their difference. `baseline` may have more rounds.
PairedCalls pair_runs(std::span<const RunTimes> baseline, std::span<const RunTimes> backend);

double seconds_of(const RunTimes& run);

}  // namespace torchlap::detail
