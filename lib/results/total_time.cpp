#include "results/total_time.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

namespace torchlap::detail {
namespace {

/// A gap below kGrossGap counts if it is this many standard errors from what even-handed
/// disturbances give.
constexpr double kLopsided = 2;

/// Mean seconds a call, in one round or, where processes were restarted, one launch.
struct MeanTimes {
  double baseline;
  double backend;
};

std::vector<MeanTimes> mean_times(const CellResult& baseline, const CellResult& cell) {
  const auto by_observation = [&](const CellResult& side) {
    const std::vector<std::int64_t>& numbers = side.launches.empty() ? side.rounds : side.launches;
    std::map<std::int64_t, std::pair<double, double>> sums;
    for (std::size_t i = 0; i < side.samples_s.size(); ++i) {
      auto& [seconds, count] = sums[numbers.at(i)];
      seconds += std::max(side.samples_s[i], 1e-12);
      ++count;
    }
    return sums;
  };
  const auto theirs = by_observation(baseline);
  std::vector<MeanTimes> times;
  for (const auto& [number, ours] : by_observation(cell)) {
    if (const auto other = theirs.find(number); other != theirs.end()) {
      times.push_back({other->second.first / other->second.second, ours.first / ours.second});
    }
  }
  return times;
}

/// Estimates ln(baseline's total time / backend's), with Student's bounds.
Estimate total_speedup(const std::vector<MeanTimes>& times, std::int64_t comparisons) {
  MeanTimes means{};
  for (const auto& [baseline, backend] : times) {
    means.baseline += baseline / static_cast<double>(times.size());
    means.backend += backend / static_cast<double>(times.size());
  }
  const double centre = std::log(means.baseline / means.backend);
  std::vector<double> influences;
  influences.reserve(times.size());
  for (const auto& [baseline, backend] : times) {
    influences.push_back(centre + baseline / means.baseline - backend / means.backend);
  }
  // We look after every round, so each doubling of the observations is several chances to be wrong.
  constexpr double kLooksInDoubling = 4;
  return mean_with_bounds(influences, static_cast<double>(comparisons) * kLooksInDoubling *
                                          static_cast<double>(std::bit_width(times.size())));
}

/// The backend's time beyond what the median ratio accounts for, in standard errors.
double lopsidedness(const std::vector<MeanTimes>& times, double log_speedup) {
  double sum = 0;
  double squares = 0;
  for (const auto& [baseline, backend] : times) {
    const double excess = backend * std::exp(log_speedup) - baseline;
    sum += excess;
    squares += excess * excess;
  }
  return squares > 0 ? sum / std::sqrt(squares) : 0;
}

}  // namespace

double mean_but_slowest(std::vector<double> seconds) {
  if (seconds.size() > 1) {
    seconds.erase(std::ranges::max_element(seconds));
  }
  return mean(seconds);
}

std::string allow_for_slow_calls(Estimate& speedup, const CellResult& baseline,
                                 const CellResult& cell, std::int64_t comparisons) {
  const std::vector<MeanTimes> times =
      speedup.bounded() ? mean_times(baseline, cell) : std::vector<MeanTimes>();
  if (times.empty()) {
    return "";
  }
  const Estimate total = total_speedup(times, comparisons);
  const double gap = speedup.centre - total.centre;
  const std::string figures = fmt::format("tail: total times give {:.3f}x and the median {:.3f}x",
                                          std::exp(total.centre), std::exp(speedup.centre));
  // Where half of the calls are slow, the median has no one value, and its interval spans both
  // kinds.
  const bool is_split = verdict_of(total) == Verdict::slower &&
                        verdict_of(speedup) == Verdict::unresolved &&
                        speedup.half_width() > 3 * total.half_width();
  if (is_split || (gap > kSameMargin && total.high < speedup.low)) {
    speedup = total;
    return figures + ", so the speedup is that of total times";
  }
  const bool may_be_slower =
      total.centre < speedup.low &&
      (gap > kGrossGap || (gap > kSameMargin && lopsidedness(times, speedup.centre) > kLopsided));
  // Slow calls of the baseline's must not excuse a backend whose usual call is slower.
  const bool is_faster = gap < -kSameMargin && total.low > speedup.high;
  if (!may_be_slower && !is_faster) {
    return "";
  }
  speedup.low = std::min(speedup.low, total.centre);
  speedup.high = std::max(speedup.high, total.centre);
  return figures + ", so the interval covers both";
}

}  // namespace torchlap::detail
