#include "results/call_analysis.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace torchlap::detail {
namespace {

// The clock misses what a kernel does to all the work after it alike, as by emptying the caches.
// The allowance for that is the larger of a time for each call and a share of the difference seen.
// The share also covers the way that a difference moves with the state of the machine.
constexpr double kUnseenSecondsPerCall = 15e-6;
// Swapped calls are many and mostly small, and leave the caches much as the original does.
constexpr double kUnseenSecondsPerSwappedCall = 3e-6;
constexpr double kUnseenShare = 0.25;
/// Watching a small model makes its run about this much longer, which so few samples may not show.
constexpr double kMinWatchedFactor = 1.1;
/// The times of the runs can narrow or move the interval, so their error rate is this many times
/// less.
constexpr double kRunTimesCaution = 3;
/// The error rate of a dispute is this many times less, since the calls get no more rounds after
/// one.
constexpr double kDisputeCaution = 20;
/// Two rounds can give bounds that are further apart than this, in log units, and say nothing.
constexpr double kMaxHalfWidth = 3;

double log_speedup(double time_ratio) { return -std::log(std::max(time_ratio, 1e-9)); }

double looks_within(std::int64_t rounds) {
  double looks = 0;
  for (std::int64_t look = next_call_look(0); look <= rounds; look = next_call_look(look)) {
    ++looks;
  }
  return std::max(looks, 1.0);
}

Estimate from_clock(const PairedCalls& paired, double intervals) {
  std::vector<double> rounds(paired.run_ratios.size(), 1);
  for (const PartRounds& part : paired.parts) {
    for (std::size_t round = 0; round < rounds.size(); ++round) {
      rounds[round] += part.extra.at(round);
    }
  }
  std::ranges::transform(rounds, rounds.begin(), log_speedup);
  return mean_with_bounds(rounds, intervals);
}

Estimate from_run_times(std::vector<double> rounds, double intervals) {
  std::ranges::transform(rounds, rounds.begin(), log_speedup);
  return mean_with_bounds(rounds, intervals);
}

PartCost cost_of(const PartRounds& part, double intervals) {
  const Estimate extra = mean_with_bounds(part.extra, intervals);
  return {part.part, extra.centre, extra.bounded() ? Interval{extra.low, extra.high} : Interval{}};
}

}  // namespace

std::int64_t next_call_look(std::int64_t rounds) {
  return std::max(kMinCallRounds, rounds * 3 / 2);
}

CallEstimate estimate_from_calls(const PairedCalls& paired, double sample_s,
                                 std::int64_t comparisons) {
  // Each look at the rounds so far was a chance to be wrong, and shares the error rate.
  const double intervals =
      static_cast<double>(comparisons) * looks_within(std::ssize(paired.run_ratios));
  const Estimate seen = from_clock(paired, intervals);
  const Estimate whole = from_run_times(paired.run_ratios, kRunTimesCaution * intervals);
  const double unseen =
      paired.target.empty() ? kUnseenSecondsPerCall : kUnseenSecondsPerSwappedCall;
  CallEstimate found{
      .speedup = seen,
      .noise = std::hypot(seen.half_width(), paired.clock_doubt),
      .allowance = std::max(unseen * static_cast<double>(paired.calls) / paired.baseline_s,
                            kUnseenShare * std::abs(seen.centre))};
  const double half_width = std::hypot(found.noise, found.allowance);
  if (whole.low <= seen.centre && seen.centre <= whole.high) {
    found.speedup.low = std::max(seen.centre - half_width, whole.low);
    found.speedup.high = std::min(seen.centre + half_width, whole.high);
  } else {  // the clock may have missed something
    found.speedup.low = std::min(seen.centre - found.noise, whole.low);
    found.speedup.high = std::max(seen.centre + found.noise, whole.high);
    const Estimate sure = from_run_times(paired.run_ratios, kDisputeCaution * intervals);
    if (std::abs(whole.centre - seen.centre) <= half_width) {
      found.speedup.centre = whole.centre;
    } else if (seen.centre < sure.low || sure.high < seen.centre) {
      found.speedup.centre = whole.centre;
      found.disputed = seen.centre;
    }
  }
  // Watching adds the same time to both sides, and so brings their ratio nearer to 1.
  const double watched = std::max(paired.baseline_s / std::max(sample_s, 1e-12), kMinWatchedFactor);
  found.speedup.low = std::min(found.speedup.low, watched * found.speedup.low);
  found.speedup.high = std::max(found.speedup.high, watched * found.speedup.high);
  if (!found.speedup.bounded() || found.speedup.half_width() > kMaxHalfWidth) {
    found.speedup.high = std::numeric_limits<double>::infinity();
    found.speedup.low = -found.speedup.high;
  }
  for (const PartRounds& part : paired.parts) {
    found.parts.push_back(cost_of(part, intervals));
  }
  return found;
}

}  // namespace torchlap::detail
