#include "checks/tolerance.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tensors/dtypes.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

std::string position_of(std::int64_t flat, at::IntArrayRef sizes) {
  at::DimVector position(sizes.size());
  for (std::size_t dim = sizes.size(); dim-- > 0; flat /= sizes[dim]) {
    position[dim] = flat % sizes[dim];
  }
  return fmt::format("[{}]", fmt::join(position, ", "));
}

std::optional<std::string> shape_mismatch(const at::Tensor& output, at::IntArrayRef sizes) {
  if (!output.defined()) {
    return "there is no output";
  }
  if (output.sizes() != sizes) {
    return fmt::format("the shape is [{}] and should be [{}]", fmt::join(output.sizes(), ", "),
                       fmt::join(sizes, ", "));
  }
  return std::nullopt;
}

}  // namespace

double sum_rounding(double terms) { return 2 * epsilon_of(at::kFloat) * std::sqrt(terms); }

Expected expect(const at::Tensor& exact, const at::Tensor& naive, at::ScalarType dtype,
                const at::Tensor& ignored, Sums sums) {
  // In pieces, since each step makes a tensor of the output's size in fp64.
  const at::Tensor whole = at::atleast_1d(exact);
  const at::IntArrayRef sizes = whole.sizes();
  const std::int64_t dim = std::ranges::max_element(sizes) - sizes.begin();
  double error = 0;
  double largest = sums.usual_size;
  const std::int64_t step = whole.numel() > 1 << 16 ? whole.size(dim) / 32 + 1 : whole.size(dim);
  for (std::int64_t first = 0; first < whole.size(dim); first += step) {
    const auto piece = [&](const at::Tensor& tensor) {
      return tensor.defined() ? tensor.expand_as(whole).slice(dim, first, first + step) : tensor;
    };
    error = std::max(error, largest_finite(piece(naive) - piece(exact), piece(ignored)));
    largest = std::max(largest, largest_finite(piece(exact), piece(ignored)));
  }
  return {
      exact, ignored,
      2 * error + ((2 + sums.roundings) * epsilon_of(dtype) + sum_rounding(sums.terms)) * largest};
}

std::optional<std::string> mismatch(const at::Tensor& output, const Expected& expected) {
  const at::Tensor& exact = expected.exact;
  if (auto fault = shape_mismatch(output, exact.sizes())) {
    return fault;
  }
  const auto worst = find_mismatch(output, exact, expected.tolerance, expected.ignored);
  if (!worst) {
    return std::nullopt;
  }
  return fmt::format(
      "element {} is {:.7g} and should be {:.7g}, within {:.2g}; {} of {} elements are off",
      position_of(worst->index, exact.sizes()), worst->actual, worst->expected, expected.tolerance,
      worst->count, exact.numel());
}

std::optional<std::string> mismatch(const at::Tensor& output, const OutputForm& form) {
  if (output.defined() &&
      (output.scalar_type() != form.dtype || output.device().type() != form.device.type())) {
    return fmt::format("the output is {} on {} and should be {} on {}",
                       dtype_name(output.scalar_type()), output.device().str(),
                       dtype_name(form.dtype), form.device.str());
  }
  return shape_mismatch(output, form.sizes);
}

double relative_error(const at::Tensor& output, const Expected& expected) {
  const at::Tensor& exact = expected.exact;
  if (!output.defined() || output.sizes() != exact.sizes() ||
      !output.isfinite().all().item<bool>()) {
    return std::numeric_limits<double>::infinity();
  }
  return accuracy_of(output, exact, expected.ignored).error;
}

}  // namespace torchlap::detail
