#include "tensors/quality.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "tensors/compare.hpp"

namespace torchlap::detail {

at::Tensor without_offset(const at::Tensor& logits) {
  const at::Tensor wide = logits.detach().to(at::kDouble);
  if (all_finite(logits)) {
    return wide - wide.mean(-1, true);
  }
  return wide - wide.nan_to_num(0, 0, 0).sum(-1, true) / wide.isfinite().sum(-1, true).clamp_min(1);
}

at::Tensor kl_divergences(const at::Tensor& logits, const at::Tensor& right) {
  const at::Tensor ours = logits.log_softmax(-1, at::kDouble);
  const at::Tensor theirs = right.log_softmax(-1, at::kDouble);
  const at::Tensor terms = (theirs - ours).mul_(theirs.exp()).masked_fill_(theirs.isneginf(), 0);
  return terms.sum(-1);
}

double top1_agreement(const at::Tensor& logits, const at::Tensor& right) {
  return logits.argmax(-1).eq(right.argmax(-1)).mean(at::kDouble).item<double>();
}

std::optional<at::Tensor> as_images(const at::Tensor& tensor) {
  const auto has_channels_at = [&](std::int64_t dim) {
    return tensor.size(dim) == 1 || tensor.size(dim) == 3 || tensor.size(dim) == 4;
  };
  const bool bytes = tensor.scalar_type() == at::kByte;
  if (tensor.dim() != 4 || (!bytes && !tensor.is_floating_point()) ||
      (!has_channels_at(3) && !has_channels_at(1))) {
    return std::nullopt;
  }
  return (has_channels_at(3) ? tensor.permute({0, 3, 1, 2}) : tensor).to(at::kDouble) /
         (bytes ? 255 : 1);
}

double psnr(const at::Tensor& images, const at::Tensor& right) {
  return -10 * std::log10((images - right).square_().mean().item<double>());
}

std::optional<double> ssim(const at::Tensor& images, const at::Tensor& right) {
  constexpr std::int64_t kSide = 7;
  if (std::min(images.size(2), images.size(3)) < kSide) {
    return std::nullopt;
  }
  const auto mean_of = [](const at::Tensor& values) {
    return at::avg_pool2d(at::avg_pool2d(values, {kSide, 1}, {1, 1}), {1, kSide}, {1, 1});
  };
  // Wang, Bovik, Sheikh and Simoncelli's constants, for a range of 1.
  constexpr double kDarkness = 0.01 * 0.01;
  constexpr double kFlatness = 0.03 * 0.03;
  constexpr double kUnbiased = kSide * kSide / (kSide * kSide - 1.0);
  const at::Tensor ours = mean_of(images);
  const at::Tensor theirs = mean_of(right);
  const at::Tensor product = ours * theirs;
  const at::Tensor squares = ours.square() + theirs.square();
  const at::Tensor covariance = kUnbiased * (mean_of(images * right) - product);
  const at::Tensor variances = kUnbiased * (mean_of(images.square() + right.square()) - squares);
  return ((2 * product + kDarkness) * (2 * covariance + kFlatness) /
          ((squares + kDarkness) * (variances + kFlatness)))
      .mean()
      .item<double>();
}

}  // namespace torchlap::detail
