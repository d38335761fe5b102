#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// A backend's speedups over all workloads on which it was compared.
struct OverallSpeedup {
  double mean = 0;
  double geometric_mean = 0;
  /// Of the geometric mean. The single intervals hold together, so the mean of their ends does too.
  Interval interval;
  double median = 0;
  const Comparison* best = nullptr;
  const Comparison* worst = nullptr;
};

/// One backend over all workloads.
struct BackendSummary {
  std::string backend;
  std::int64_t ok = 0;
  std::int64_t skipped = 0;
  std::int64_t pending = 0;
  /// Wrong, unused, failed, crashed or timed out.
  std::int64_t failed = 0;
  bool ever_wrong = false;
  /// Indexed by Verdict.
  std::array<std::int64_t, 4> verdicts{};
  /// Means over the cells that are `ok`.
  std::map<std::string, Metric> mean_metrics;
  std::optional<OverallSpeedup> speedup;
};

/// In the study's order of backends. Only comparisons against the first backend count.
std::vector<BackendSummary> summarise(const Results& results);

}  // namespace torchlap::detail
