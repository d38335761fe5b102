#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "tensors/compare.hpp"

// The rule by which a kernel of any kind is held to its fp64 reference.
namespace torchlap::detail {

/// What an output should be.
struct Expected {
  at::Tensor exact;
  /// Bool, broadcast to the output: where any finite value will do. It may be undefined.
  at::Tensor ignored;
  /// The most that one element may be off.
  double tolerance = 0;
};

/// The sums that make an output's elements.
struct Sums {
  double terms = 0;
  /// The size of such a sum by chance. A few sums can all be far below it, but not their errors.
  double usual_size = 0;
  /// What partial sums in the dtype add, in roundings, where the naive result does not show it.
  double roundings = 0;
};

/// How far a sum of so many terms can drift in fp32, relative to its size.
double sum_rounding(double terms);

/// FlashAttention's rule: twice the error of the `naive` result, which rounds each step to `dtype`,
/// plus two roundings of the largest value. The drift of the `sums` is added to that.
Expected expect(const at::Tensor& exact, const at::Tensor& naive, at::ScalarType dtype,
                const at::Tensor& ignored = {}, Sums sums = {});

/// The worst element, in words, if the output is not as expected. NaN matches only NaN.
std::optional<std::string> mismatch(const at::Tensor& output, const Expected& expected);

/// An output, but for its values.
struct OutputForm {
  at::DimVector sizes;
  at::ScalarType dtype;
  at::Device device;
};

/// What is wrong with the output's form, in words.
std::optional<std::string> mismatch(const at::Tensor& output, const OutputForm& form);

/// The RMS of the error over that of the exact values. Infinite if the output is not finite, or has
/// another shape.
double relative_error(const at::Tensor& output, const Expected& expected);

}  // namespace torchlap::detail
