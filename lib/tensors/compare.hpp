#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

namespace torchlap::detail {

/// The element that is furthest off.
struct Mismatch {
  /// In row-major order.
  std::int64_t index = 0;
  double actual = 0;
  double expected = 0;
  /// How many elements are past the tolerance.
  std::int64_t count = 0;
};

/// Compares real tensors of one shape. NaN matches only NaN. Where `expected` holds whole numbers,
/// they must be equal. Where the bool `ignored` is true, any finite value will do.
std::optional<Mismatch> find_mismatch(const at::Tensor& actual, const at::Tensor& expected,
                                      double tolerance, const at::Tensor& ignored = {});

/// The largest finite magnitude outside `ignored`, or 0.
double largest_finite(const at::Tensor& values, const at::Tensor& ignored = {});

bool all_finite(const at::Tensor& values);

/// Whether the values are the same, with NaN equal to NaN.
bool identical(const at::Tensor& a, const at::Tensor& b);

/// How near some values are to the right ones.
struct Accuracy {
  /// The RMS of the difference over that of the right values.
  double error = 0;
  double cosine = 1;

  void keep_worst(const Accuracy& other);
};

/// Of real tensors of one shape, outside `ignored`. The error is infinite where they disagree on a
/// value that is not finite.
Accuracy accuracy_of(const at::Tensor& actual, const at::Tensor& expected,
                     const at::Tensor& ignored = {});

inline constexpr const char* kQualityAdvice = "--quality measure times it and shows what it loses";

/// For the message on a wrong result: the error, the `tolerance` that it is past if there is one,
/// and the backend part that would accept it, unless it is too large to be a loss of precision.
std::string error_text(double error, std::optional<double> tolerance);

}  // namespace torchlap::detail
