#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "torchlap/results/results.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// How strict `gate_slowdown` is.
struct SlowdownOptions {
  /// The share of extra time that is tolerated.
  double threshold = 0.05;
  /// Let a cell pass whose interval neither rules such a slowdown out nor shows it.
  bool allow_unresolved = false;
};

/// What an interval says about a slowdown past a threshold.
enum class Slowdown : std::uint8_t {
  ruled_out,  ///< Even its worst end is within the threshold.
  shown,      ///< Even its best end is past the threshold.
  unresolved  ///< It holds the threshold, or there is no interval.
};

/// Holds the comparison's interval against a slowdown of `threshold`, a share of the baseline's
/// time such as 0.05. With no interval the answer is `unresolved`.
TORCHLAP_API Slowdown judge_slowdown(const Comparison& comparison, double threshold);

/// Holds each later backend of a workload (the new build) against the first (the old one). Returns
/// the run's errors and a message for each workload that fails, so an empty list is a pass. A
/// workload that the old build skipped passes. Results that are not complete, or have no comparison
/// at all, fail.
TORCHLAP_API std::vector<std::string> gate_slowdown(const Results& results,
                                                    const SlowdownOptions& options = {});

}  // namespace torchlap
