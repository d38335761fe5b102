#pragma once

#include <string>

#include "results/statistics.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// A gap between a median and a total time, in log units, that no verdict or gate may ignore.
inline constexpr double kGrossGap = 0.1;

/// For a run that was not paired. Its slowest sample is left out, since one disturbance is no slow
/// tail. `seconds` must not be empty.
double mean_but_slowest(std::vector<double> seconds);

/// A median passes over slow calls, and users pay for them. Where they are one side's own, and not
/// disturbances that fall on both, this widens `speedup` to the ratio of total times, or replaces
/// it by that ratio. Returns the warning that says so, or "" if `speedup` stands.
/// docs/reference/timing.md has the method.
std::string allow_for_slow_calls(Estimate& speedup, const CellResult& baseline,
                                 const CellResult& cell, std::int64_t comparisons);

}  // namespace torchlap::detail
