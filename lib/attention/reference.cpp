#include "attention/reference.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "attention/masks.hpp"
#include "tensors/compare.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::attention::detail {
namespace {

using torchlap::detail::largest_finite;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::string position_of(std::int64_t flat, at::IntArrayRef sizes) {
  Indices position(sizes.size());
  for (std::size_t dim = sizes.size(); dim-- > 0; flat /= sizes[dim]) {
    position[dim] = flat % sizes[dim];
  }
  return fmt::format("[{}]", fmt::join(position, ", "));
}

}  // namespace

at::Tensor ignored_rows(const Problem& problem, EmptyRows empty_rows) {
  at::Tensor rows;
  if (problem.query_mask.defined()) {
    rows = problem.query_mask.to(problem.device).logical_not().unsqueeze(1).unsqueeze(3);
  }
  if (problem.mask.defined() &&
      (problem.mask.is_floating_point() || empty_rows == EmptyRows::finite)) {
    const at::Tensor mask = compact_mask(problem.mask).to(problem.device);
    at::Tensor hidden = reaches_any(problem, keys_left_in(mask)).logical_not();
    if (empty_rows == EmptyRows::zero) {
      hidden.logical_and_(reaches_any(problem, mask.isfinite()));
    }
    rows = rows.defined() ? rows.logical_or(hidden) : hidden;
  }
  return rows.defined() && problem.layout == Layout::bshd ? rows.transpose(1, 2) : rows;
}

Expected expect(const at::Tensor& exact, const at::Tensor& naive, at::ScalarType dtype,
                const at::Tensor& ignored) {
  // In pieces, since each step makes a tensor of the output's size in fp64.
  const at::Tensor whole = at::atleast_1d(exact);
  const at::IntArrayRef sizes = whole.sizes();
  const std::int64_t dim = std::ranges::max_element(sizes) - sizes.begin();
  double error = 0;
  double largest = 0;
  const std::int64_t step = whole.numel() > 1 << 16 ? whole.size(dim) / 32 + 1 : whole.size(dim);
  for (std::int64_t first = 0; first < whole.size(dim); first += step) {
    const auto piece = [&](const at::Tensor& tensor) {
      return tensor.defined() ? tensor.expand_as(whole).slice(dim, first, first + step) : tensor;
    };
    error = std::max(error, largest_finite(piece(naive) - piece(exact), piece(ignored)));
    largest = std::max(largest, largest_finite(piece(exact), piece(ignored)));
  }
  return {exact, ignored, 2 * error + 2 * epsilon_of(dtype) * largest};
}

Expected expect(const Problem& problem, const Inputs& inputs, EmptyRows empty_rows) {
  // Nothing wider could judge fp64, so it is held to what fp32 can do.
  const at::ScalarType dtype = problem.dtype == at::kDouble ? at::kFloat : problem.dtype;
  const at::Tensor exact = naive_attention(problem, inputs, at::kDouble);
  return expect(exact, naive_attention(problem, inputs, dtype, dtype), dtype,
                ignored_rows(problem, empty_rows));
}

std::optional<std::string> mismatch(const at::Tensor& output, const Expected& expected) {
  const at::Tensor& exact = expected.exact;
  if (!output.defined()) {
    return "there is no output";
  }
  if (output.sizes() != exact.sizes()) {
    return fmt::format("the shape is [{}] and should be [{}]", fmt::join(output.sizes(), ", "),
                       fmt::join(exact.sizes(), ", "));
  }
  const auto worst =
      torchlap::detail::find_mismatch(output, exact, expected.tolerance, expected.ignored);
  if (!worst) {
    return std::nullopt;
  }
  return fmt::format(
      "element {} is {:.7g} and should be {:.7g}, within {:.2g}; {} of {} elements are off",
      position_of(worst->index, exact.sizes()), worst->actual, worst->expected, expected.tolerance,
      worst->count, exact.numel());
}

std::optional<std::string> mismatch(const Problem& problem, const at::Tensor& output,
                                    const Expected& expected) {
  if (output.defined() &&
      (output.scalar_type() != problem.dtype || output.device().type() != problem.device.type())) {
    return fmt::format("the output is {} on {} and should be {} on {}",
                       dtype_name(output.scalar_type()), output.device().str(),
                       dtype_name(problem.dtype), problem.device.str());
  }
  return mismatch(output, expected);
}

double relative_error(const at::Tensor& output, const Expected& expected) {
  const at::Tensor& exact = expected.exact;
  if (!output.defined() || output.sizes() != exact.sizes() ||
      !output.isfinite().all().item<bool>()) {
    return kInfinity;
  }
  return torchlap::detail::accuracy_of(output, exact, expected.ignored).error;
}

bool identical(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() &&
         (a.equal(b) || a.eq(b).logical_or(a.isnan().logical_and(b.isnan())).all().item<bool>());
}

}  // namespace torchlap::attention::detail
