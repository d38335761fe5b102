#include "tensors/compare.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace torchlap::detail {
namespace {

/// In fp64: 0 where the two agree, and infinite where only one is NaN.
at::Tensor errors_of(const at::Tensor& actual, const at::Tensor& expected,
                     const at::Tensor& ignored) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  at::Tensor agree = actual.eq(expected).logical_or_(actual.isnan().logical_and_(expected.isnan()));
  if (ignored.defined()) {
    agree = agree.logical_or(ignored.logical_and(actual.isfinite()));
  }
  at::Tensor errors = expected.is_floating_point()
                          ? (actual - expected).abs_().nan_to_num_(kInfinity, kInfinity)
                          : at::full_like(expected, kInfinity, at::kDouble);
  return errors.masked_fill_(agree, 0);
}

at::Tensor widened(const at::Tensor& tensor, at::Device device) {
  return tensor.detach().to(device, tensor.is_floating_point() ? at::kDouble : at::kLong);
}

}  // namespace

std::optional<Mismatch> find_mismatch(const at::Tensor& actual, const at::Tensor& expected,
                                      double tolerance, const at::Tensor& ignored) {
  if (expected.numel() == 0) {
    return std::nullopt;
  }
  const at::Tensor ours = widened(actual, expected.device());
  const at::Tensor theirs = widened(expected, expected.device());
  const at::Tensor errors = errors_of(ours, theirs, ignored);
  if (errors.max().item<double>() <= tolerance) {
    return std::nullopt;
  }
  const auto worst = errors.flatten().argmax().item<std::int64_t>();
  return Mismatch{worst, ours.flatten()[worst].item<double>(),
                  theirs.flatten()[worst].item<double>(),
                  errors.gt(tolerance).sum().item<std::int64_t>()};
}

double largest_finite(const at::Tensor& values, const at::Tensor& ignored) {
  if (values.numel() == 0) {
    return 0;
  }
  const at::Tensor sizes = values.abs().nan_to_num(0, 0, 0);
  return (ignored.defined() ? sizes.masked_fill(ignored, 0) : sizes).max().item<double>();
}

bool all_finite(const at::Tensor& values) {
  // A sum in fp64 is finite just if every value is, and takes one pass.
  return !values.is_floating_point() ||
         (values.element_size() > 1 && values.element_size() < 8
              ? std::isfinite(values.detach().sum(at::kDouble).item<double>())
              : values.detach().to(at::kDouble).isfinite().all().item<bool>());
}

bool identical(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() &&
         (a.equal(b) || a.eq(b).logical_or(a.isnan().logical_and(b.isnan())).all().item<bool>());
}

void Accuracy::keep_worst(const Accuracy& other) {
  error = std::max(error, other.error);
  cosine = std::min(cosine, other.cosine);
}

Accuracy accuracy_of(const at::Tensor& actual, const at::Tensor& expected,
                     const at::Tensor& ignored) {
  at::Tensor ours = actual.detach().to(expected.device(), at::kDouble);
  at::Tensor theirs = expected.detach().to(at::kDouble);
  if (ignored.defined() || !all_finite(expected)) {
    at::Tensor left_out =
        theirs.isfinite().logical_not().logical_and_(errors_of(ours, theirs, {}).eq(0));
    if (ignored.defined()) {
      left_out.logical_or_(ignored.logical_and(ours.isfinite()));
    }
    ours = ours.masked_fill(left_out, 0);
    theirs = theirs.masked_fill(left_out, 0);
  }
  const auto difference = (ours - theirs).norm().item<double>();
  if (difference == 0) {
    return {};
  }
  if (!std::isfinite(difference)) {
    return {std::numeric_limits<double>::infinity(), 0};
  }
  const auto length = theirs.norm().item<double>();
  const double lengths = length * ours.norm().item<double>();
  const auto product = ours.flatten().dot(theirs.flatten()).item<double>();
  return {difference / length, lengths > 0 ? std::clamp(product / lengths, -1.0, 1.0) : 0};
}

std::string error_text(double error, std::optional<double> tolerance) {
  constexpr double kMaxLoss = 0.3;
  std::string text = fmt::format("the relative RMS error is {:.3g}", error);
  if (tolerance) {
    text += fmt::format(", past the tolerance of {:g}", *tolerance);
  }
  if (error > 0 && error <= kMaxLoss) {
    // A little room, rounded up to two digits.
    const double unit = std::pow(10, std::floor(std::log10(error)) - 1);
    text += fmt::format("; if it is lossy on purpose, +tolerance={:.3g} accepts that",
                        std::ceil(1.1 * error / unit) * unit);
  }
  if (!tolerance) {
    text += fmt::format("; {}", kQualityAdvice);
  }
  return text;
}

}  // namespace torchlap::detail
