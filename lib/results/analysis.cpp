#include "results/analysis.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "core/strings.hpp"
#include "results/evidence.hpp"
#include "results/identity.hpp"
#include "results/quality.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap {
namespace detail {
namespace {

using ByLaunch = std::map<std::int64_t, std::vector<double>>;

/// A clock's zero reading must not become an infinite ratio.
double log_time(double seconds) { return std::log(std::max(seconds, 1e-12)); }

std::int64_t launch_of(const CellResult& cell, std::size_t sample) {
  return cell.launches.empty() ? 0 : cell.launches[sample];
}

ByLaunch round_ratios(const CellResult& baseline, const CellResult& cell) {
  std::unordered_map<std::int64_t, double> baseline_times;
  for (std::size_t i = 0; i < baseline.samples_s.size(); ++i) {
    baseline_times[baseline.rounds[i]] = baseline.samples_s[i];
  }
  ByLaunch ratios;
  for (std::size_t i = 0; i < cell.samples_s.size(); ++i) {
    if (const auto other = baseline_times.find(cell.rounds[i]); other != baseline_times.end()) {
      ratios[launch_of(cell, i)].push_back(log_time(other->second) - log_time(cell.samples_s[i]));
    }
  }
  return ratios;
}

ByLaunch launch_ratios(const CellResult& baseline, const CellResult& cell) {
  const auto times_of = [](const CellResult& c) {
    ByLaunch times;
    for (std::size_t i = 0; i < c.samples_s.size(); ++i) {
      times[launch_of(c, i)].push_back(c.samples_s[i]);
    }
    return times;
  };
  const ByLaunch baseline_times = times_of(baseline);
  ByLaunch ratios;
  for (const auto& [launch, times] : times_of(cell)) {
    if (const auto other = baseline_times.find(launch); other != baseline_times.end()) {
      ratios[launch] = {log_time(median(other->second)) - log_time(median(times))};
    }
  }
  return ratios;
}

std::vector<Warning> comparison_warnings(const Comparison& comparison,
                                         const std::vector<double>& ratios, std::int64_t planned,
                                         bool allows_for_tail) {
  std::vector<Warning> warnings;
  if (!allows_for_tail &&
      std::abs(std::log(comparison.total_ratio / comparison.speedup)) > std::log(1.1)) {
    warnings.emplace_back(
        fmt::format("tail: total times give {:.3f}x and the median {:.3f}x, so some calls are slow "
                    "or were disturbed",
                    comparison.total_ratio, comparison.speedup),
        "tail");
  }
  if (const double spread = median_absolute_deviation(ratios); spread > 0.05) {
    warnings.emplace_back(
        fmt::format("noisy: the ratio varies by {:.0f}% from one observation to the next",
                    100 * spread),
        "noisy");
  }
  if (ratios.size() >= 2) {
    const auto middle = ratios.begin() + std::ssize(ratios) / 2;
    const Estimate early = estimate({ratios.begin(), middle}, planned);
    const Estimate late = estimate({middle, ratios.end()}, planned);
    if (early.high < late.low || late.high < early.low) {
      warnings.emplace_back(
          fmt::format("drift: the first half of the run gives {:.3f}x and the second {:.3f}x",
                      std::exp(early.centre), std::exp(late.centre)),
          "drift");
    }
  }
  return warnings;
}

std::optional<double> budget_to_advise(const Evidence& evidence, const CellResult& cell) {
  // Practical is five minutes a workload, or five times what the user has chosen to wait already.
  constexpr double kPracticalSeconds = 300;
  constexpr double kPracticalMultiple = 5;
  const std::optional<double> spent = cell.metric("sampling_time");
  // Separate processes need more launches, which no budget gives.
  if (!spent || !evidence.sampling_needed || !cell.launches.empty() ||
      evidence.verdict() != Verdict::unresolved || evidence.speedup.high <= kSameMargin) {
    return std::nullopt;
  }
  const double budget = *spent * std::max(*evidence.sampling_needed, 2.0);
  return budget <= std::max(kPracticalSeconds, kPracticalMultiple * *spent) ? std::optional(budget)
                                                                            : std::nullopt;
}

Comparison compare_pair(const CellResult& baseline, const CellResult& cell,
                        const std::vector<double>& ratios, std::int64_t planned) {
  Evidence found = weigh_evidence(baseline, cell, ratios, planned);
  Comparison comparison{
      .workload = cell.workload,
      .baseline = baseline.backend,
      .backend = cell.backend,
      .speedup = std::exp(found.speedup.centre),
      .verdict = found.verdict(),
      .total_ratio = std::exp(log_time(mean(baseline.samples_s)) - log_time(mean(cell.samples_s))),
      .observations = found.speedup.observations,
      .pairing = found.pairing,
      .parts = std::move(found.parts)};
  if (found.speedup.bounded()) {
    comparison.interval = {std::exp(found.speedup.low), std::exp(found.speedup.high)};
  }
  if (cell.explanation && cell.explanation->baseline == baseline.backend) {
    comparison.differences = cell.explanation->differences;
    comparison.unexplained = 1 / comparison.speedup - 1;
    for (const LayerDifference& difference : comparison.differences) {
      *comparison.unexplained -= difference.extra;
    }
  }
  if (found.pairing == Pairing::runs) {
    comparison.warnings = comparison_warnings(comparison, ratios, planned, found.has_slow_calls);
  }
  if (!found.warning.empty()) {
    comparison.warnings.push_back(std::move(found.warning));
  }
  if (beats_ceiling(baseline) || beats_ceiling(cell)) {
    comparison.verdict = Verdict::unresolved;
    comparison.interval = {};
    comparison.warnings.emplace_back("no verdict: a time is far past what the device can do");
    return comparison;
  }
  if (const std::optional<UnequalWork> unequal = unequal_work(baseline, cell)) {
    if (!unequal->asked_for) {
      comparison.verdict = Verdict::unresolved;
      comparison.interval = {};
      comparison.warnings.emplace_back("no verdict on unequal work: " + unequal->text,
                                       "unequal_work");
      return comparison;
    }
    comparison.warnings.emplace_back("the backends ask for unequal work: " + unequal->text,
                                     "other_work");
  }
  comparison.budget_needed_s = budget_to_advise(found, cell);
  return comparison;
}

/// Whether a backend's calls were stored in a form from which we make no comparison.
bool has_mixed_runs(const WorkloadView& workload, const std::string& backend) {
  return std::ranges::any_of(workload.cells, [&](const CellResult* cell) {
    return cell->backend == backend && cell->paired_calls &&
           !cell->paired_calls->mixed_runs.empty();
  });
}

}  // namespace

const Comparison* WorkloadView::comparison_of(const CellResult& cell) const {
  const auto found = std::ranges::find(comparisons, cell.backend, &Comparison::backend);
  return found == comparisons.end() ? nullptr : *found;
}

bool WorkloadView::is_baseline(const CellResult& cell) const {
  return !comparisons.empty() && comparisons.front()->baseline == cell.backend;
}

const CellResult* cell_of(const WorkloadView& workload, const std::string& backend) {
  const auto found = std::ranges::find(workload.cells, backend, &CellResult::backend);
  return found == workload.cells.end() ? nullptr : *found;
}

const CellResult* baseline_of(const WorkloadView& workload) {
  const auto found =
      std::ranges::find_if(workload.cells, [](const CellResult* cell) { return is_ranked(*cell); });
  return found == workload.cells.end() ? nullptr : *found;
}

std::int64_t count_verdicts(const Comparisons& comparisons, Verdict verdict) {
  return std::ranges::count(comparisons, verdict, &Comparison::verdict);
}

Comparisons with_verdict(Comparisons comparisons, Verdict verdict) {
  std::erase_if(comparisons, [&](const Comparison* one) { return one->verdict != verdict; });
  return comparisons;
}

Comparisons against_first(const Results& results, const std::string& backend) {
  Comparisons found;
  for (const Comparison& comparison : results.comparisons) {
    if (comparison.backend == backend && comparison.baseline == results.cells.front().backend) {
      found.push_back(&comparison);
    }
  }
  return found;
}

std::vector<WorkloadView> by_workload(const Results& results) {
  std::vector<WorkloadView> views;
  std::unordered_map<std::string_view, std::size_t> index;
  for (const CellResult& cell : results.cells) {
    const auto [entry, is_new] = index.try_emplace(cell.workload, views.size());
    if (is_new) {
      views.push_back({.name = cell.workload});
    }
    views[entry->second].cells.push_back(&cell);
  }
  for (const Comparison& comparison : results.comparisons) {
    if (const auto entry = index.find(comparison.workload); entry != index.end()) {
      views[entry->second].comparisons.push_back(&comparison);
    }
  }
  return views;
}

bool beats_ceiling(const CellResult& cell) {
  // Winograd's convolution saves up to three quarters of the products that are counted. A lossy
  // kernel may also have narrower units, and pass over blocks.
  constexpr double kMaxPercent = 500;
  constexpr double kMaxLossyPercent = 2000;
  return cell.metric("roofline_share").value_or(0) >
         (cell.metrics.contains("tolerance") || cell.differs ? kMaxLossyPercent : kMaxPercent);
}

std::vector<double> log_ratios(const CellResult& baseline, const CellResult& cell, bool paired) {
  for (const CellResult* side : {&baseline, &cell}) {
    const std::size_t samples = side->samples_s.size();
    if ((paired && side->rounds.size() < samples) ||
        (!side->launches.empty() && side->launches.size() < samples)) {
      throw InputError(
          fmt::format("'{}' on '{}' needs a round, and any launch, for each of its samples",
                      side->backend, side->workload));
    }
  }
  ByLaunch launches = paired ? round_ratios(baseline, cell) : launch_ratios(baseline, cell);
  if (cell.launches.empty()) {
    return launches[0];
  }
  std::vector<double> medians;
  for (auto& [launch, ratios] : launches) {
    medians.push_back(median(std::move(ratios)));
  }
  return medians;
}

void add_time_metrics(CellResult& cell) {
  if (cell.samples_s.empty()) {
    return;
  }
  const auto set = [&](const std::string& name, double seconds) {
    cell.metrics[name] = {seconds, "s", Better::lower};
  };
  set("median_time", median(cell.samples_s));
  set("mean_time", mean(cell.samples_s));
  set("min_time", std::ranges::min(cell.samples_s));
  set("max_time", std::ranges::max(cell.samples_s));
  if (cell.samples_s.size() > 1) {
    set("mad_time", median_absolute_deviation(cell.samples_s));
  }
  for (const auto& [percent, value] : supported_percentiles(cell.samples_s)) {
    set(fmt::format("p{}_time", percent), value);
  }
}

std::vector<Comparison> compare_cells(std::span<const CellResult* const> cells, bool paired,
                                      std::int64_t planned_comparisons) {
  std::vector<Comparison> comparisons;
  const CellResult* baseline = nullptr;
  for (const CellResult* cell : cells) {
    if (!is_ranked(*cell)) {
      continue;
    }
    if (baseline == nullptr) {
      baseline = cell;
      continue;
    }
    if (const std::vector<double> ratios = log_ratios(*baseline, *cell, paired); !ratios.empty()) {
      comparisons.push_back(compare_pair(*baseline, *cell, ratios, planned_comparisons));
      comparisons.back().paired = paired;
    }
  }
  return comparisons;
}

}  // namespace detail

void analyse(Results& results) {
  std::map<std::pair<std::string, std::string>, Comparison> stored;
  for (const Comparison& comparison : std::exchange(results.comparisons, {})) {
    stored[{comparison.workload, comparison.backend}] = comparison;
  }
  if (const auto dtypes = detail::cell_values(results, "dtype"); !dtypes.empty()) {
    results.environment.set("dtype", detail::join(dtypes, " and "));
  }
  detail::apply_quality(results);
  for (CellResult& cell : results.cells) {
    detail::add_time_metrics(cell);
  }
  for (const detail::WorkloadView& workload : detail::by_workload(results)) {
    for (Comparison& comparison :
         detail::compare_cells(workload.cells, results.paired, results.planned_comparisons)) {
      const auto old = stored.find({comparison.workload, comparison.backend});
      const bool stays = old != stored.end() && old->second.baseline == comparison.baseline &&
                         detail::has_mixed_runs(workload, comparison.backend);
      results.comparisons.push_back(std::move(stays ? old->second : comparison));
    }
  }
}

}  // namespace torchlap
