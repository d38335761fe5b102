#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "torchlap/results/results.hpp"

#include "torchlap/export.hpp"

// The method is described in docs/reference/timing.md.
namespace torchlap::detail {

/// A difference within this, in log units, is `same`: no gain worth having.
inline constexpr double kSameMargin = 0.02;

/// The `share` quantile of sorted values, interpolated.
TORCHLAP_API double quantile(std::span<const double> sorted, double share);
TORCHLAP_API double median(std::vector<double> values);
TORCHLAP_API double mean(std::span<const double> values);
TORCHLAP_API double median_absolute_deviation(std::vector<double> values);

/// The percentiles, of 90, 95 and 99, that so many values support, each with its value.
TORCHLAP_API std::vector<std::pair<int, double>> supported_percentiles(std::vector<double> values);

/// How many values may be dropped from each end of `n` sorted ones so that the rest bound the
/// median, however often one looks, with `comparisons` intervals sharing a 5% error rate.
TORCHLAP_API std::optional<std::int64_t> interval_rank(std::int64_t n, std::int64_t comparisons);
/// The fewest observations that give an interval.
TORCHLAP_API std::int64_t observations_needed(std::int64_t comparisons);

/// A median log ratio and its bounds, which are infinite when there are too few observations.
struct TORCHLAP_API Estimate {
  double centre = 0;
  double low = 0;
  double high = 0;
  std::int64_t observations = 0;

  bool bounded() const;
  double half_width() const { return (high - low) / 2; }
};

/// `log_ratios` must not be empty.
TORCHLAP_API Estimate estimate(std::vector<double> log_ratios, std::int64_t comparisons);
/// The mean of at least one value, and Student's bounds on it, with so many `intervals` sharing a
/// 5% error rate. Unlike the median it has bounds from two values on.
TORCHLAP_API Estimate mean_with_bounds(std::span<const double> values, double intervals);
/// The same with the highest and the lowest of five or more values moved in to their neighbours,
/// since one disturbed run can be far off. The bounds are Tukey and McLaughlin's.
TORCHLAP_API Estimate steady_mean(std::vector<double> values, double intervals);

/// The half-width that an interval round this centre must come down to for a verdict.
TORCHLAP_API double half_width_needed(double centre);
/// About how many such observations a verdict takes.
TORCHLAP_API double observations_to_resolve(const std::vector<double>& log_ratios,
                                            std::int64_t comparisons);
/// How many times as much sampling brings a new run a verdict, at least 8 times in 10. Nothing if
/// no amount would. More sampling narrows only the statistical part of the interval.
std::optional<double> sampling_to_resolve(double centre, double statistical_half_width,
                                          double systematic_half_width);
/// How many times as much sampling brings a verdict, judged from whole rounds. Nothing where they
/// are too few to show their noise.
std::optional<double> sampling_to_resolve(const std::vector<double>& log_ratios,
                                          std::int64_t comparisons);

TORCHLAP_API Verdict verdict_of(const Estimate& estimate);
/// Whether more observations would add little to this comparison.
TORCHLAP_API bool is_settled(const Estimate& estimate);

}  // namespace torchlap::detail
