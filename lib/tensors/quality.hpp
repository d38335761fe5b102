#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

// What a loss of precision does to a model's own kind of output. Each pair is of one shape.
namespace torchlap::detail {

/// In fp64, less the mean of each row's finite values. That changes no probability.
at::Tensor without_offset(const at::Tensor& logits);
/// In nats, from the right distribution to the other, for each row.
at::Tensor kl_divergences(const at::Tensor& logits, const at::Tensor& right);
/// The share of rows with the same best token.
double top1_agreement(const at::Tensor& logits, const at::Tensor& right);

/// As fp64 [batch, channels, height, width] in [0, 1], from floats in that range or from bytes,
/// with 1, 3 or 4 channels last or second. Nothing for any other tensor.
std::optional<at::Tensor> as_images(const at::Tensor& tensor);
/// In dB, over the whole batch. Infinite for equal images.
double psnr(const at::Tensor& images, const at::Tensor& right);
/// The mean over uniform windows of 7 by 7, with sample variances. Nothing for smaller images.
std::optional<double> ssim(const at::Tensor& images, const at::Tensor& right);

}  // namespace torchlap::detail
