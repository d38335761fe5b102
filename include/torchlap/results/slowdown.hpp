#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "torchlap/results/results.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

struct SlowdownOptions {
  /// The share of extra time that is tolerated.
  double threshold = 0.05;
  /// Let a cell pass whose interval neither rules such a slowdown out nor shows it.
  bool allow_unresolved = false;
};

/// What an interval says about a slowdown past a threshold.
enum class Slowdown : std::uint8_t { ruled_out, shown, unresolved };

TORCHLAP_API Slowdown judge_slowdown(const Comparison& comparison, double threshold);

/// Holds the second backend of each workload (the new build) against the first (the old one).
/// Returns a message for each workload that fails; results with no comparison at all fail too.
TORCHLAP_API std::vector<std::string> gate_slowdown(const Results& results,
                                                    const SlowdownOptions& options = {});

}  // namespace torchlap
