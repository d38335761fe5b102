#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "results/analysis.hpp"

namespace torchlap::detail {

/// A backend's speedups over all workloads on which it was compared.
struct OverallSpeedup {
  double mean = 0;
  double geometric_mean = 0;
  /// Bounds on the geometric mean. The single intervals hold together, so the mean of their ends
  /// does too.
  Interval interval;
  double median = 0;
  const Comparison* best = nullptr;
  const Comparison* worst = nullptr;
};

/// `comparisons` must not be empty.
OverallSpeedup overall_speedup(const Comparisons& comparisons);

/// One backend over all workloads.
struct BackendSummary {
  std::string backend;
  std::int64_t ok = 0;
  std::int64_t skipped = 0;
  std::int64_t pending = 0;
  /// Wrong, unused, failed, crashed or timed out.
  std::int64_t failed = 0;
  bool ever_wrong = false;
  /// Its comparisons with the study's first backend.
  Comparisons comparisons;
  /// Means over the cells that are `ok`.
  std::map<std::string, Metric> mean_metrics;
  std::optional<OverallSpeedup> speedup;
};

/// In the study's order of backends. Only comparisons against the first backend count.
std::vector<BackendSummary> summarise(const Results& results);

}  // namespace torchlap::detail
