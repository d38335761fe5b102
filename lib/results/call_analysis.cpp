#include "results/call_analysis.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

namespace torchlap::detail {
namespace {

// A mixed run is not a whole one: each kernel also meets the caches, predictors and free lists that
// the other left, which hides part of the difference. These shares of each part's effect are added
// to the interval, towards zero and away from it.
constexpr double kOverstated = 0.1;
constexpr double kUnderstated = 0.25;
/// The time after a call is far noisier than the call. Where it hints at no cost, this much of its
/// uncertainty is left out. Ruling out less after a long prefill would double the number of runs.
constexpr double kUnseenCost = 0.03;
/// The same, where the calls show a gain. No more than a verdict's margin, so that no loss wins.
constexpr double kUnseenCostOfGain = 0.01;
constexpr double kCloseEnough = 0.006;
/// A stored file may state any number.
constexpr std::int64_t kMaxComparisons = std::int64_t{1} << 48U;

/// Extra time, as a share of the baseline's run.
struct Extra {
  double centre = 0;
  double half_width = 0;

  /// Independent errors add in squares.
  Extra& operator+=(const Extra& other) {
    centre += other.centre;
    half_width = std::hypot(half_width, other.half_width);
    return *this;
  }
  bool excludes(double value) const { return std::abs(value - centre) > half_width; }
};

/// Trimming leaves disturbances out, and with them a cost that only a few calls pay. So a mean that
/// trims less takes over where it shows one.
Extra extra_of(const std::vector<std::int64_t>& observations, double weight,
               std::int64_t intervals) {
  std::vector<double> shares(observations.size());
  std::ranges::transform(observations, shares.begin(),
                         [&](std::int64_t ns) { return weight * static_cast<double>(ns); });
  std::ranges::sort(shares);
  std::optional<Extra> extra;
  for (const double trim : {0.2, 0.02, 0.0}) {
    const Estimate mean = trimmed_mean(shares, trim, intervals);
    if (const Extra found{mean.centre, mean.half_width()};
        !extra || found.excludes(extra->centre)) {
      extra = found;
    }
  }
  return *extra;
}

struct Extras {
  /// By part, in the order of the run.
  std::vector<std::pair<std::string, Extra>> inside;
  Extra shown_after;
  Extra unshown_after;
  /// The same, with bounds that do not share their error rate, and so see a smaller cost.
  Extra hinted_after;
  /// What trimming took from the time inside calls and plans. It may be a disturbance, or a cost
  /// that too few calls have paid so far to show.
  double trimmed = 0;
};

Extras extras_of(const PairedCalls& paired, std::int64_t comparisons) {
  // Each doubling of the crossovers is a fresh chance to be wrong, and shares the error rate.
  const std::int64_t intervals =
      std::min(comparisons, kMaxComparisons) *
      std::bit_width(static_cast<std::uint64_t>(paired.crossovers / 2) | 1U);
  Extras extras;
  for (const CallStratum& stratum : paired.strata) {
    const double weight = 1e-9 * static_cast<double>(stratum.count) / paired.baseline_s;
    auto part =
        std::ranges::find(extras.inside, stratum.part, &std::pair<std::string, Extra>::first);
    if (part == extras.inside.end()) {
      part = extras.inside.emplace(part, stratum.part, Extra());
    }
    const Extra inside = extra_of(stratum.inside_ns, weight, intervals);
    part->second += inside;
    extras.trimmed +=
        weight * mean(std::vector<double>(stratum.inside_ns.begin(), stratum.inside_ns.end())) -
        inside.centre;
    if (!stratum.after_ns.empty()) {
      const Extra after = extra_of(stratum.after_ns, weight, intervals);
      if (after.excludes(0)) {
        extras.shown_after += after;
      } else {
        extras.unshown_after += after;
        extras.hinted_after += extra_of(stratum.after_ns, weight, 1);
      }
    }
  }
  return extras;
}

PartCost part_cost(std::string part, const Extra& extra) {
  PartCost cost{std::move(part), extra.centre};
  if (std::isfinite(extra.half_width)) {
    cost.interval = {extra.centre - extra.half_width, extra.centre + extra.half_width};
  }
  return cost;
}

double log_speedup(double extra) {
  return std::isinf(extra) ? -extra : -std::log(std::max(1 + extra, 1e-3));
}

}  // namespace

CallEstimate estimate_from_calls(const PairedCalls& paired, std::int64_t comparisons) {
  Extras extras = extras_of(paired, comparisons);
  CallEstimate found;
  Extra total;
  double below = 0;
  double above = 0;
  const auto add = [&](const Extra& extra) {
    total += extra;
    below += std::max(kOverstated * extra.centre, -kUnderstated * extra.centre);
    above += std::max(kUnderstated * extra.centre, -kOverstated * extra.centre);
  };
  for (const auto& [part, extra] : extras.inside) {
    add(extra);
    found.parts.push_back(part_cost(part, extra));
  }
  add(extras.shown_after);
  found.parts.push_back(part_cost("after attention", extras.shown_after += extras.unshown_after));

  const Extra hinted = extras.hinted_after;
  const double unseen = hinted.half_width - (hinted.excludes(0) ? 0 : kUnseenCost);
  const double trimmed = (1 + kUnderstated) * extras.trimmed;
  const double low = total.centre - below + std::min(hinted.centre - unseen, 0.0) +
                     std::min(-total.half_width, trimmed);
  const double seen_high = total.centre + above + std::max(total.half_width, trimmed);
  const double unseen_above = seen_high < -kUnseenCostOfGain
                                  ? std::max({unseen, hinted.half_width - kUnseenCostOfGain, 0.0})
                                  : unseen;
  const double high = seen_high + std::max(hinted.centre + unseen_above, 0.0);
  found.speedup = {log_speedup(total.centre), log_speedup(high), log_speedup(low)};
  found.is_vague = total.half_width > std::max(kCloseEnough, std::abs(total.centre) / 5);
  found.systematic_half_width =
      (log_speedup(total.centre - below) - log_speedup(total.centre + above)) / 2;
  for (const CallStratum& stratum : paired.strata) {
    found.speedup.observations += std::ssize(stratum.after_ns);
  }
  return found;
}

bool is_settled(const CallEstimate& estimate) {
  return verdict_of(estimate.speedup) != Verdict::unresolved &&
         estimate.statistical_half_width() <=
             std::max(0.01, std::abs(estimate.speedup.centre) / 10);
}

}  // namespace torchlap::detail
