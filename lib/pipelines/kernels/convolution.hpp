#pragma once

#include "calls/call.hpp"
#include "calls/operators.hpp"
#include "pipelines/cases/case.hpp"
#include "torchlap/run/backend.hpp"

namespace torchlap::detail {

inline constexpr const char* kConvolution = "aten::convolution";
inline constexpr const char* kConvolutionBackward = "aten::convolution_backward";

/// A case as ATen takes it: the padding is the same on both sides.
struct Convolution {
  Direction direction;
  at::Tensor input;        // [N, G * C, input...]
  at::Tensor weight;       // [G * K, C, filter...]
  at::Tensor grad_output;  // [N, G * K, output...], in the backward directions
  Sizes stride;
  Sizes padding;
  Sizes dilation;
  std::int64_t groups;
  /// The forward output's.
  Sizes output_sizes;

  bool is_forward() const { return direction == Direction::forward; }
  const char* target() const { return is_forward() ? kConvolution : kConvolutionBackward; }
  /// As that operator takes them.
  Stack arguments() const;
};

/// The right output, or the one gradient. It is one fp64 matrix product for each filter tap, so
/// that it shares no code with a convolution kernel.
Expected reference_convolution(const Convolution& conv);

/// The input with that many zeros before and after each spatial dimension.
at::Tensor pad_spatially(const at::Tensor& input, const Sizes& before, const Sizes& after);

/// The backends `onednn`, `im2col` and `cudnn`, without configurations.
std::vector<Backend> builtin_convolutions();

/// One of those, or `native`, in the place of `target`. It declines where libtorch would run
/// another.
Replacement builtin_convolution(const std::string& target, const std::string& name);

}  // namespace torchlap::detail
