#include "tensors/compare.hpp"

#include <ATen/ATen.h>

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

}  // namespace torchlap::detail
