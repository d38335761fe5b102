#include "results/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace torchlap::detail {
namespace {

constexpr double kErrorRate = 0.05;
constexpr double kMargin = 0.02;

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

Estimate trimmed_mean(std::span<const double> sorted, double trim, std::int64_t comparisons) {
  const auto cut = static_cast<std::size_t>(trim * static_cast<double>(sorted.size()));
  const std::span<const double> kept = sorted.subspan(cut, sorted.size() - 2 * cut);
  const double centre = mean(kept);
  const auto freedom = static_cast<double>(kept.size() - 1);
  double half_width = std::numeric_limits<double>::infinity();
  if (freedom > 0) {
    // Tukey and McLaughlin's standard error counts each trimmed value as the nearest kept one.
    std::vector<double> clamped(sorted.size());
    std::ranges::transform(sorted, clamped.begin(), [&](double value) {
      return std::clamp(value, kept.front(), kept.back());
    });
    const double middle = mean(clamped);
    double squares = 0;
    for (const double value : clamped) {
      squares += (value - middle) * (value - middle);
    }
    // Student's two tails beyond t hold at most (1 + t^2 / freedom)^(-freedom / 2).
    const double t = std::sqrt(freedom * std::expm1(2 * log_threshold(comparisons) / freedom));
    half_width = t * std::sqrt(squares / freedom / (freedom + 1));
  }
  return {centre, centre - half_width, centre + half_width, std::ssize(sorted)};
}

double half_width_needed(double centre) {
  return std::max(kMargin - std::abs(centre), std::abs(centre) - kMargin / 2);
}

double observations_to_resolve(const std::vector<double>& log_ratios, std::int64_t comparisons) {
  // On normal values, the interval's half-width is about 8 such deviations over the root of n.
  const double root =
      8 * median_absolute_deviation(log_ratios) / half_width_needed(median(log_ratios));
  return std::max(root * root, static_cast<double>(observations_needed(comparisons)));
}

Verdict verdict_of(const Estimate& estimate) {
  if (estimate.low >= -kMargin && estimate.high <= kMargin) {
    return Verdict::same;
  }
  if (estimate.low > kMargin / 2) {
    return Verdict::faster;
  }
  return estimate.high < -kMargin / 2 ? Verdict::slower : Verdict::unresolved;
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
