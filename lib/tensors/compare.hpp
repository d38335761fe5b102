#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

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

}  // namespace torchlap::detail
