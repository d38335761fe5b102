#pragma once

#include "results/statistics.hpp"

namespace torchlap::detail {

/// What whole rounds and paired calls say of one backend, weighed against each other.
struct Evidence {
  /// The estimate of ln(baseline time / backend time).
  Estimate speedup;
  Pairing pairing = Pairing::runs;
  /// More sampling would add little.
  bool settled = false;
  /// The times of whole runs dispute the calls, so only more whole rounds can decide.
  bool wants_rounds = false;
  /// How many times as much sampling a verdict is likely to take, if any would do.
  std::optional<double> sampling_needed;
  std::vector<PartCost> parts;
  /// Says how the two methods disagree, or what slow calls did to the interval.
  Warning warning = "";
  /// Whether `speedup` allows for slow calls of one side.
  bool has_slow_calls = false;

  Verdict verdict() const { return verdict_of(speedup); }
};

/// `log_ratios` are those of the whole rounds, and must not be empty.
Evidence weigh_evidence(const CellResult& baseline, const CellResult& cell,
                        const std::vector<double>& log_ratios, std::int64_t comparisons);

}  // namespace torchlap::detail
