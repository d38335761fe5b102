#include "results/statistics.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace torchlap::detail {
namespace {

constexpr double kErrorRate = 0.05;
/// On n normal values, an interval's half-width is about so many median absolute deviations over
/// the root of n.
constexpr double kDeviationsInHalfWidth = 8;

double log_gamma(double x) {
  int sign = 0;  // std::lgamma writes a global
  return ::lgamma_r(x, &sign);
}

double log_threshold(std::int64_t comparisons) {
  return std::log(static_cast<double>(std::max<std::int64_t>(comparisons, 1)) / kErrorRate);
}

/// The log evidence against a fair coin of k heads in n throws, under Jeffreys' prior.
double log_evidence(double n, double k) {
  return n * std::numbers::ln2 + log_gamma(k + 0.5) + log_gamma(n - k + 0.5) - log_gamma(n + 1) -
         std::log(std::numbers::pi);
}

/// The t whose two tails hold one interval's share of the error rate. This is Wallace's
/// approximation (1959), which errs on the wide side, by a few percent from two degrees of freedom.
double student_quantile(double freedom, double intervals) {
  double low = 0;
  double high = 20;
  while (high - low > 1e-6) {  // first that of the normal distribution
    const double z = std::midpoint(low, high);
    (std::erfc(z / std::numbers::sqrt2) > kErrorRate / std::max(intervals, 1.0) ? low : high) = z;
  }
  const double z = high * (8 * freedom + 3) / (8 * freedom + 1);
  return std::sqrt(freedom * std::expm1(z * z / freedom));
}

}  // namespace

double quantile(std::span<const double> sorted, double share) {
  const double position = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)],
                   position - static_cast<double>(below));
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return quantile(values, 0.5);
}

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double median_absolute_deviation(std::vector<double> values) {
  const double centre = median(values);
  for (double& value : values) {
    value = std::abs(value - centre);
  }
  return median(std::move(values));
}

std::vector<std::pair<int, double>> supported_percentiles(std::vector<double> values) {
  std::ranges::sort(values);
  std::vector<std::pair<int, double>> percentiles;
  // With these counts, two or more values lie beyond the percentile 99 times in 100.
  for (const auto& [percent, needed] : {std::pair{90, 64}, {95, 130}, {99, 662}}) {
    if (std::ssize(values) >= needed) {
      percentiles.emplace_back(percent, quantile(values, percent / 100.0));
    }
  }
  return percentiles;
}

std::optional<std::int64_t> interval_rank(std::int64_t n, std::int64_t comparisons) {
  const double threshold = log_threshold(comparisons);
  // The evidence falls as k rises towards n / 2, so bisect for the last k that has enough.
  std::int64_t enough = -1;
  for (std::int64_t too_little = (n + 1) / 2; too_little - enough > 1;) {
    const std::int64_t k = std::midpoint(enough, too_little);
    (log_evidence(static_cast<double>(n), static_cast<double>(k)) >= threshold ? enough
                                                                               : too_little) = k;
  }
  return enough < 0 ? std::nullopt : std::optional(enough);
}

std::int64_t observations_needed(std::int64_t comparisons) {
  std::int64_t n = 1;
  while (!interval_rank(n, comparisons)) {
    ++n;
  }
  return n;
}

bool Estimate::bounded() const { return std::isfinite(low) && std::isfinite(high); }

Estimate estimate(std::vector<double> log_ratios, std::int64_t comparisons) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::ranges::sort(log_ratios);
  const std::int64_t n = std::ssize(log_ratios);
  const auto k = interval_rank(n, comparisons);
  return {quantile(log_ratios, 0.5), k ? log_ratios[*k] : -kInfinity,
          k ? log_ratios[n - 1 - *k] : kInfinity, n};
}

Estimate mean_with_bounds(std::span<const double> values, double intervals) {
  const double centre = mean(values);
  const auto freedom = static_cast<double>(values.size() - 1);
  double half_width = std::numeric_limits<double>::infinity();
  if (freedom > 0) {
    double squares = 0;
    for (const double value : values) {
      squares += (value - centre) * (value - centre);
    }
    half_width =
        student_quantile(freedom, intervals) * std::sqrt(squares / freedom / (freedom + 1));
  }
  return {centre, centre - half_width, centre + half_width, std::ssize(values)};
}

Estimate steady_mean(std::vector<double> values, double intervals) {
  const auto count = static_cast<double>(values.size());
  if (count < 5) {
    return mean_with_bounds(values, intervals);
  }
  std::ranges::sort(values);
  values.front() = values[1];
  values.back() = values[values.size() - 2];
  const Estimate found = mean_with_bounds(values, intervals);
  const double error = found.half_width() / student_quantile(count - 1, intervals);
  const double half_width =
      student_quantile(count - 3, intervals) * error * (count - 1) / (count - 3);
  return {found.centre, found.centre - half_width, found.centre + half_width, found.observations};
}

double half_width_needed(double centre) {
  return std::max(kSameMargin - std::abs(centre), std::abs(centre) - kSameMargin / 2);
}

double observations_to_resolve(const std::vector<double>& log_ratios, std::int64_t comparisons) {
  const double root = kDeviationsInHalfWidth * median_absolute_deviation(log_ratios) /
                      half_width_needed(median(log_ratios));
  return std::max(root * root, static_cast<double>(observations_needed(comparisons)));
}

std::optional<double> sampling_to_resolve(double centre, double statistical_half_width,
                                          double systematic_half_width) {
  // A new run lands somewhere else, and the truth may lie where verdicts meet. So take twenty
  // equally likely truths, and enough sampling for all but the hardest two.
  constexpr std::array kNormalQuantiles{0.06, 0.19, 0.32, 0.45, 0.60, 0.76, 0.93, 1.15, 1.44, 1.96};
  constexpr double kErrorsInHalfWidth = 3.5;
  constexpr double kRoomForChance = 1.25;
  std::vector<double> rooms;
  for (const double quantile : kNormalQuantiles) {
    const double offset = quantile * statistical_half_width / kErrorsInHalfWidth;
    for (const double truth : {centre - offset, centre + offset}) {
      rooms.push_back(half_width_needed(truth) - systematic_half_width);
    }
  }
  std::ranges::sort(rooms);
  if (!std::isfinite(statistical_half_width) || rooms[2] <= 0) {
    return std::nullopt;
  }
  return std::pow(kRoomForChance * statistical_half_width / rooms[2], 2);
}

std::optional<double> sampling_to_resolve(const std::vector<double>& log_ratios,
                                          std::int64_t comparisons) {
  constexpr double kRoundsToKnowNoise = 10;
  const auto n = static_cast<double>(log_ratios.size());
  const double centre = median(log_ratios);
  const double for_interval = 1.5 * static_cast<double>(observations_needed(comparisons)) / n;
  if (n < kRoundsToKnowNoise) {
    // So few rounds tell only of a difference that dwarfs their scatter.
    const auto [least, most] = std::ranges::minmax(log_ratios);
    const bool is_plain = n >= 3 && std::abs(centre) > kSameMargin + 6 * (most - least) / (n - 1);
    return is_plain ? std::optional(2 * for_interval) : std::nullopt;
  }
  // The deviation is itself an estimate, and too low a one would promise too much.
  const double deviation = (1 + 2 / std::sqrt(n)) * median_absolute_deviation(log_ratios);
  return std::max(
      sampling_to_resolve(centre, kDeviationsInHalfWidth * deviation / std::sqrt(n), 0).value_or(0),
      for_interval);
}

Verdict verdict_of(const Estimate& estimate) {
  if (estimate.low >= -kSameMargin && estimate.high <= kSameMargin) {
    return Verdict::same;
  }
  if (estimate.low > kSameMargin / 2) {
    return Verdict::faster;
  }
  return estimate.high < -kSameMargin / 2 ? Verdict::slower : Verdict::unresolved;
}

bool is_settled(const Estimate& estimate) {
  const Verdict verdict = verdict_of(estimate);
  if (verdict == Verdict::same) {
    return estimate.observations >= 30;
  }
  // Stopping at the first significant look would overstate the effect.
  return verdict != Verdict::unresolved &&
         estimate.half_width() <= std::max(0.01, std::abs(estimate.centre) / 10);
}

}  // namespace torchlap::detail
