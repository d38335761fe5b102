#pragma once

#include "results/statistics.hpp"

// Pairing by calls. The method is described in docs/reference/pairing.md.
namespace torchlap::detail {

struct CallEstimate {
  /// The estimate of ln(baseline time / backend time) in whole runs.
  Estimate speedup;
  /// The half-width that the scatter of the rounds and of the clock's slices alone would give.
  double noise = 0;
  /// How far the clock may be off, which no more rounds would change.
  double allowance = 0;
  /// If the times of the runs themselves lie past that allowance, what the calls alone gave.
  std::optional<double> disputed;
  std::vector<PartCost> parts;
};

/// With fewer rounds that time the calls, too little is known of their scatter to stop on.
inline constexpr std::int64_t kMinCallRounds = 5;
/// After how many rounds to look again whether to stop. Each look is a chance to stop on a lucky
/// interval, so they are few.
std::int64_t next_call_look(std::int64_t rounds);

/// `paired` must have a round. `sample_s` is what a run of the baseline takes when nothing watches.
CallEstimate estimate_from_calls(const PairedCalls& paired, double sample_s,
                                 std::int64_t comparisons);

}  // namespace torchlap::detail
