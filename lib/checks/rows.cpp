#include "checks/rows.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

template <class Real>
std::vector<double> errors_of_rows(const at::Tensor& ours, const at::Tensor& theirs) {
  const std::int64_t width = ours.size(1);
  const Real* a = ours.const_data_ptr<Real>();
  const Real* b = theirs.const_data_ptr<Real>();
  std::vector<double> errors(ours.size(0));
  std::vector<double> lengths(ours.size(0));
  for (std::size_t row = 0; row < errors.size(); ++row, a += width, b += width) {
    double error = 0;
    double length = 0;
    for (std::int64_t i = 0; i < width; ++i) {
      const double own = a[i];
      const double right = b[i];
      if (!is_shared_sentinel(own, right)) {
        error += (own - right) * (own - right);
        length += right * right;
      }
    }
    errors[row] = std::sqrt(error);
    lengths[row] = std::sqrt(length);
  }
  std::vector<double> usual = lengths;
  std::erase_if(usual, [](double length) { return length == 0 || !std::isfinite(length); });
  const double least = usual.empty() ? 0 : median(std::move(usual)) / 2;
  for (std::size_t row = 0; row < errors.size(); ++row) {
    const double error = errors[row] == 0 ? 0 : errors[row] / std::max(lengths[row], least);
    errors[row] = std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
  }
  return errors;
}

}  // namespace

at::Tensor as_rows(const at::Tensor& tensor, at::ScalarType dtype) {
  constexpr std::int64_t kMinWidth = 16;
  std::int64_t width = 1;
  for (std::int64_t dim = tensor.dim(); dim-- > 0 && width < kMinWidth;) {
    width *= tensor.size(dim);
  }
  return tensor.detach().to(at::kCPU, dtype).contiguous().view({-1, width});
}

bool is_shared_sentinel(double a, double b) {
  constexpr double kLowestHalf = -65000;  // each dtype has its own lowest value
  if (std::abs(b) < kLeastSentinel) {
    return false;
  }
  return a == b || (a < kLowestHalf && b < kLowestHalf && std::min(a, b) < -1e8) ||
         (std::isnan(a) && std::isnan(b));
}

std::vector<double> row_errors(const at::Tensor& ours, const at::Tensor& theirs) {
  if (ours.scalar_type() == at::kDouble || theirs.scalar_type() == at::kDouble) {
    return errors_of_rows<double>(as_rows(ours, at::kDouble), as_rows(theirs, at::kDouble));
  }
  return errors_of_rows<float>(as_rows(ours, at::kFloat), as_rows(theirs, at::kFloat));
}

at::Tensor without_worst_rows(const at::Tensor& ours, const at::Tensor& theirs) {
  if (!ours.is_floating_point() || ours.sizes() != theirs.sizes() || ours.numel() == 0) {
    return ours;
  }
  const at::Tensor errors = at::tensor(row_errors(ours, theirs), at::kDouble);
  const at::Tensor worst = std::get<1>(errors.topk(errors.numel() / 4));
  return as_rows(ours, ours.scalar_type())
      .index_copy(0, worst, as_rows(theirs, ours.scalar_type()).index_select(0, worst))
      .view(ours.sizes());
}

at::Tensor without_padding(const at::Tensor& ours, const at::Tensor& theirs,
                           const at::Tensor& mask) {
  if (!mask.defined() || !ours.is_floating_point() || ours.sizes() != theirs.sizes()) {
    return ours;
  }
  const bool is_flat = ours.dim() >= 2 && ours.size(0) == mask.numel();
  if (!is_flat && (ours.dim() <= 2 || ours.sizes().slice(0, 2) != mask.sizes())) {
    return ours;
  }
  at::Tensor real = is_flat ? mask.flatten() : mask;
  while (real.dim() < ours.dim()) {
    real = real.unsqueeze(-1);
  }
  return at::where(real.to(ours.device()), ours.detach(), theirs.detach().to(ours.options()));
}

}  // namespace torchlap::detail
