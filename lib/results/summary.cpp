#include "results/summary.hpp"

#include <algorithm>
#include <cmath>

#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

BackendSummary summarise_backend(const Results& results, const std::string& backend) {
  BackendSummary summary{.backend = backend, .comparisons = against_first(results, backend)};
  std::map<std::string, double> counts;
  bool believable = true;
  for (const CellResult& cell : results.cells) {
    if (cell.backend != backend) {
      continue;
    }
    summary.ever_wrong = summary.ever_wrong || cell.status == Status::wrong;
    if (!is_timed(cell)) {
      ++(cell.status == Status::skipped   ? summary.skipped
         : cell.status == Status::pending ? summary.pending
                                          : summary.failed);
      continue;
    }
    ++summary.ok;
    believable = believable && !beats_ceiling(cell);
    for (const auto& [name, metric] : cell.metrics) {
      Metric& running = summary.mean_metrics.try_emplace(name, metric).first->second;
      running.value += (metric.value - running.value) / ++counts[name];
    }
  }
  if (!summary.comparisons.empty() && believable) {
    summary.speedup = overall_speedup(summary.comparisons);
  }
  return summary;
}

}  // namespace

OverallSpeedup overall_speedup(const Comparisons& comparisons) {
  const auto geometric_mean = [&](const auto& value_of) -> std::optional<double> {
    double product = 1;
    for (const Comparison* comparison : comparisons) {
      const std::optional<double> value = value_of(*comparison);
      if (!value) {
        return std::nullopt;
      }
      product *= std::pow(*value, 1 / static_cast<double>(comparisons.size()));
    }
    return product;
  };
  std::vector<double> speedups(comparisons.size());
  std::ranges::transform(comparisons, speedups.begin(), &Comparison::speedup);
  const auto [worst, best] = std::ranges::minmax(comparisons, {}, &Comparison::speedup);
  return {
      .mean = mean(speedups),
      .geometric_mean = geometric_mean([](const Comparison& c) { return c.speedup; }).value_or(1),
      .interval = {geometric_mean([](const Comparison& c) { return c.interval.low; }),
                   geometric_mean([](const Comparison& c) { return c.interval.high; })},
      .median = median(speedups),
      .best = best,
      .worst = worst};
}

std::vector<BackendSummary> summarise(const Results& results) {
  std::vector<BackendSummary> summaries;
  for (const CellResult& cell : results.cells) {
    if (std::ranges::find(summaries, cell.backend, &BackendSummary::backend) == summaries.end()) {
      summaries.push_back(summarise_backend(results, cell.backend));
    }
  }
  return summaries;
}

}  // namespace torchlap::detail
