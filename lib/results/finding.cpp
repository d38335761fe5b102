#include "results/finding.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <unordered_map>

#include "results/quality.hpp"
#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

double lower_end(const Interval& interval) { return interval.low.value_or(0); }
double upper_end(const Interval& interval) {
  return interval.high.value_or(std::numeric_limits<double>::infinity());
}

/// The highest speedup first.
std::vector<Standing> standings_in(Scope scope, const std::set<std::string>& wrong) {
  std::vector<Standing> standings;
  for (const WorkloadView* workload : scope) {
    for (const Comparison* comparison : workload->comparisons) {
      if (wrong.contains(comparison->backend)) {
        continue;
      }
      auto own = std::ranges::find(standings, comparison->backend, &Standing::backend);
      if (own == standings.end()) {
        own = standings.insert(own, Standing{.backend = comparison->backend});
      }
      own->comparisons.push_back(comparison);
    }
  }
  for (Standing& standing : standings) {
    standing.overall = overall_speedup(standing.comparisons);
  }
  std::ranges::stable_sort(standings, std::greater(), [](const Standing& standing) {
    return standing.overall.geometric_mean;
  });
  return standings;
}

std::vector<Standing> winners_among(std::vector<Standing> standings, std::int64_t workloads) {
  std::erase_if(standings, [&](const Standing& standing) {
    const std::int64_t faster = count_verdicts(standing.comparisons, Verdict::faster);
    return faster == 0 || faster + count_verdicts(standing.comparisons, Verdict::same) < workloads;
  });
  if (!standings.empty()) {
    const double bar = lower_end(standings.front().overall.interval);
    std::erase_if(standings,
                  [&](const Standing& other) { return upper_end(other.overall.interval) < bar; });
  }
  return standings;
}

/// The highest speedup that the interval allows, or that attention's share does if that is less.
double most_speedup(Scope scope, const Comparison& comparison) {
  const auto workload = std::ranges::find(scope, comparison.workload, &WorkloadView::name);
  const auto share = is_bounded_by_attention(scope, comparison)
                         ? baseline_of(**workload)->metric("attention_share")
                         : std::nullopt;
  const double most = upper_end(comparison.interval);
  const double ceiling = share && *share > 0 && *share < 100 ? 100 / (100 - *share) : most;
  // A kernel can also change the work after it, so a measurement past the ceiling stands.
  return std::isfinite(most) && comparison.speedup <= ceiling ? std::min(most, ceiling) : most;
}

/// Without a winner, the bar to pass is the baseline's own speed. Passing it by less than the
/// margin of `same` would be no gain worth having.
Comparisons contenders_among(Scope scope, const std::vector<Standing>& standings,
                             const Standing* winner) {
  std::unordered_map<std::string_view, double> bars;
  if (winner != nullptr) {
    for (const Comparison* comparison : winner->comparisons) {
      bars[comparison->workload] = std::max(lower_end(comparison->interval), 1.0);
    }
  }
  Comparisons contenders;
  for (const Standing& standing : standings) {
    for (const Comparison* comparison : standing.comparisons) {
      const double bar = bars.try_emplace(comparison->workload, 1.0).first->second;
      if (comparison->verdict == Verdict::unresolved &&
          most_speedup(scope, *comparison) > bar * std::exp(kSameMargin)) {
        contenders.push_back(comparison);
      }
    }
  }
  std::ranges::stable_sort(contenders, std::greater(), [](const Comparison* comparison) {
    return upper_end(comparison->interval);
  });
  return contenders;
}

void describe_baselines(Finding& finding, Scope scope) {
  std::set<std::string> names;
  std::vector<double> shares;
  for (const WorkloadView* workload : scope) {
    if (const CellResult* baseline = baseline_of(*workload)) {
      ++finding.timed;
      names.insert(baseline->backend);
      if (const auto share = baseline->metric("attention_share")) {
        shares.push_back(*share);
      }
    }
  }
  if (names.size() == 1) {
    finding.baseline = *names.begin();
  }
  if (!shares.empty() && std::ssize(shares) == finding.timed) {
    finding.attention_share = std::ranges::max(shares);
  }
}

bool awaits_comparison(const WorkloadView* workload) {
  const CellResult* baseline = baseline_of(*workload);
  return std::ranges::any_of(workload->cells, [&](const CellResult* cell) {
    return cell->status == Status::pending ||
           (is_ranked(*cell) && cell != baseline && workload->comparison_of(*cell) == nullptr);
  });
}

Outcome outcome_without_leader(const Finding& finding, Scope scope) {
  if (finding.timed == 0) {
    return Outcome::untimed;
  }
  if (std::ranges::all_of(scope, [](const WorkloadView* w) { return w->comparisons.empty(); })) {
    return Outcome::uncompared;
  }
  if (!finding.contenders.empty()) {
    return Outcome::unresolved;
  }
  return std::ranges::any_of(scope, awaits_comparison) ? Outcome::unfinished : Outcome::keep;
}

}  // namespace

bool is_fault(Status status) {
  return status != Status::ok && status != Status::too_lossy && status != Status::skipped &&
         status != Status::pending;
}

std::set<std::string> barred_backends(const Results& results) {
  std::set<std::string> wrong;
  for (const CellResult& cell : results.cells) {
    if (cell.status == Status::wrong || beats_ceiling(cell) || is_unaccepted_loss(results, cell)) {
      wrong.insert(cell.backend);
    }
  }
  return wrong;
}

bool is_bounded_by_attention(Scope scope, const Comparison& comparison) {
  const auto workload = std::ranges::find(scope, comparison.workload, &WorkloadView::name);
  const CellResult* cell =
      workload == scope.end() ? nullptr : cell_of(**workload, comparison.backend);
  const CellResult* baseline = cell == nullptr ? nullptr : baseline_of(**workload);
  return baseline != nullptr && cell->kernel_alone && cell->params == baseline->params &&
         (baseline->kernel_alone || baseline->kernel.empty());
}

Finding assess(Scope scope, const std::set<std::string>& wrong) {
  Finding finding;
  describe_baselines(finding, scope);
  finding.excludes_faulty = std::ranges::any_of(scope, [&](const WorkloadView* workload) {
    return std::ranges::any_of(workload->cells, [&](const CellResult* cell) {
      return is_fault(cell->status) || wrong.contains(cell->backend);
    });
  });
  finding.excludes_lossy = std::ranges::any_of(scope, [&](const WorkloadView* workload) {
    return std::ranges::any_of(workload->cells, [&](const CellResult* cell) {
      return cell->status == Status::too_lossy ||
             (is_ranked(*cell) && is_lossy(*cell) && wrong.contains(cell->backend));
    });
  });
  const std::vector<Standing> standings = standings_in(scope, wrong);
  // Speedups over different baselines cannot be averaged.
  if (finding.baseline) {
    finding.leaders = winners_among(standings, finding.timed);
  }
  finding.contenders = contenders_among(
      scope, standings, finding.leaders.empty() ? nullptr : &finding.leaders.front());
  for (const Standing& standing : standings) {
    for (const Comparison* comparison : standing.comparisons) {
      if (comparison->verdict == Verdict::unresolved) {
        finding.most_unresolved =
            std::max(finding.most_unresolved, most_speedup(scope, *comparison));
        if (comparison->pairing == Pairing::calls && lower_end(comparison->interval) > 0.5 &&
            upper_end(comparison->interval) < 1.5) {
          finding.bounded_by_calls.push_back(comparison);
        }
      }
    }
  }
  const auto wins = [](const Standing& standing) {
    return count_verdicts(standing.comparisons, Verdict::faster);
  };
  const auto most = std::ranges::max_element(standings, {}, wins);
  if (!finding.leaders.empty()) {
    finding.outcome = Outcome::winner;
    finding.choice = finding.leaders.front().backend;
  } else if (most != standings.end() && wins(*most) > 0) {
    finding.outcome = Outcome::mixed;
    finding.leaders = {*most};
  } else {
    finding.outcome = outcome_without_leader(finding, scope);
  }
  if (finding.outcome == Outcome::keep && finding.baseline && !wrong.contains(*finding.baseline)) {
    finding.choice = finding.baseline;
  }
  return finding;
}

std::vector<std::string> possible_winners(const WorkloadView* workload,
                                          const std::set<std::string>& wrong) {
  const Finding finding = assess(Scope(&workload, 1), wrong);
  const auto skipped = std::ranges::count(workload->cells, Status::skipped, &CellResult::status);
  std::vector<std::string> names;
  if (finding.outcome == Outcome::winner) {
    for (const Standing& leader : finding.leaders) {
      names.push_back(leader.backend);
    }
    for (const Comparison* contender : finding.contenders) {
      names.push_back(contender->backend);
    }
  } else if (finding.outcome == Outcome::keep || (finding.outcome == Outcome::uncompared &&
                                                  skipped + 1 == std::ssize(workload->cells))) {
    names.push_back(finding.baseline.value());
    for (const Comparison* comparison : workload->comparisons) {
      if (comparison->verdict != Verdict::slower) {
        names.push_back(comparison->backend);
      }
    }
  }
  std::erase_if(names, [&](const std::string& name) { return wrong.contains(name); });
  return names;
}

std::optional<std::string> choice_on(const WorkloadView* workload, const Results& results,
                                     const std::set<std::string>& wrong) {
  return results.compares_builds ? std::nullopt : assess(Scope(&workload, 1), wrong).choice;
}

}  // namespace torchlap::detail
