#pragma once

#include "results/statistics.hpp"

// Pairing by calls. The method is described in docs/reference/pairing.md.
namespace torchlap::detail {

struct CallEstimate {
  /// Of ln(baseline time / backend time) in whole runs, with the allowance for systematic error.
  Estimate speedup;
  /// That allowance, which no more observations would narrow.
  double systematic_half_width = 0;
  std::vector<PartCost> parts;
  /// Whether the estimate itself is known only to more than a fifth of its size.
  bool is_vague = false;

  double statistical_half_width() const { return speedup.half_width() - systematic_half_width; }
};

CallEstimate estimate_from_calls(const PairedCalls& paired, std::int64_t comparisons);

/// Whether more crossovers would add little.
bool is_settled(const CallEstimate& estimate);

}  // namespace torchlap::detail
