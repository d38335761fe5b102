#include "results/slowdown.hpp"

#include <fmt/format.h>

#include <span>

#include "results/analysis.hpp"
#include "results/identity.hpp"

namespace torchlap {
namespace {

std::string change_in_time(std::optional<double> speedup) {
  return speedup ? fmt::format("{:+.1f}%", 100 * (1 / *speedup - 1)) : "unbounded";
}

std::optional<std::string> slowdown_failure(const detail::WorkloadView& workload,
                                            const CellResult& after,
                                            const SlowdownOptions& options) {
  const CellResult& before = *workload.cells.front();
  // What the old build could not run is new, or cannot run here. Neither is a regression.
  if (before.status == Status::skipped &&
      (after.status == Status::ok || after.status == Status::skipped)) {
    return std::nullopt;
  }
  for (const CellResult* cell : {&after, &before}) {
    if (cell->status != Status::ok) {
      return fmt::format("'{}' is {}: {}", cell->backend, to_string(cell->status), cell->reason);
    }
  }
  if (const auto unequal = detail::unfair_work(before, after)) {
    return "the work is unequal: " + *unequal;
  }
  const Comparison* comparison = workload.comparison_of(after);
  if (comparison == nullptr) {
    return "there is nothing to compare it with";
  }
  const std::string found = fmt::format(
      "time {} (from {} to {})", change_in_time(comparison->speedup),
      change_in_time(comparison->interval.high), change_in_time(comparison->interval.low));
  const Slowdown slowdown = judge_slowdown(*comparison, options.threshold);
  if (slowdown == Slowdown::shown) {
    return fmt::format("slower by more than {:g}%: {}", 100 * options.threshold, found);
  }
  if (slowdown == Slowdown::unresolved && !options.allow_unresolved) {
    return fmt::format("unresolved: {} neither rules out nor shows a slowdown of {:g}%", found,
                       100 * options.threshold);
  }
  return std::nullopt;
}

}  // namespace

Slowdown judge_slowdown(const Comparison& comparison, double threshold) {
  const double limit = 1 / (1 + threshold);
  if (comparison.interval.low && *comparison.interval.low >= limit) {
    return Slowdown::ruled_out;
  }
  return comparison.interval.high && *comparison.interval.high < limit ? Slowdown::shown
                                                                       : Slowdown::unresolved;
}

std::vector<std::string> gate_slowdown(const Results& results, const SlowdownOptions& options) {
  std::vector<std::string> failures = results.errors;
  for (const detail::WorkloadView& workload : detail::by_workload(results)) {
    // A cell that is alone is held against itself, and so fails unless it was skipped.
    const auto judged = std::span(workload.cells).subspan(workload.cells.size() > 1 ? 1 : 0);
    for (const CellResult* cell : judged) {
      if (const auto failure =
              cell->status == Status::ok && cell->differs && results.quality.empty()
                  ? std::optional<std::string>(
                        "it differs by more than rounding, and no limits of --quality accept that")
                  : slowdown_failure(workload, *cell, options)) {
        failures.push_back(judged.size() > 1
                               ? fmt::format("{}, {}: {}", workload.name, cell->backend, *failure)
                               : fmt::format("{}: {}", workload.name, *failure));
      }
    }
  }
  if (failures.empty() && results.comparisons.empty()) {
    failures.emplace_back("nothing was compared");
  }
  if (!results.complete) {
    failures.emplace_back("the run is not complete");
  }
  return failures;
}

}  // namespace torchlap
