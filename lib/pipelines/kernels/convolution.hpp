#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>

#include "pipelines/cases/case.hpp"
#include "torchlap/run/backend.hpp"

namespace torchlap::detail {

/// A case as ATen takes it: the padding is the same on both sides.
struct ConvolutionCall {
  Direction direction;
  at::Tensor input;        // [N, G * C, input...]
  at::Tensor weight;       // [G * K, C, filter...]
  at::Tensor grad_output;  // [N, G * K, output...], in the backward directions
  Sizes stride;
  Sizes padding;
  Sizes dilation;
  std::int64_t groups;
};

struct PlannedConvolution {
  /// Gives the output, or the one gradient.
  std::function<at::Tensor()> run;
  /// The implementation that libtorch runs, for a built-in backend.
  std::string kernel{};
};

/// The backends `onednn`, `im2col` and `cudnn`, without configurations.
std::vector<Backend> builtin_convolutions();
/// `name` is one of those, or `native`. Throws Unsupported where libtorch would run another.
PlannedConvolution plan_builtin_convolution(const std::string& name, const ConvolutionCall& call);

/// The arguments that a loaded operator takes after those of `convolution` or
/// `convolution_backward`. Nothing if there is no such operator.
std::optional<std::vector<std::string>> convolution_operator_extras(const std::string& name);
/// Takes the extra arguments from `params` by name. Throws Unsupported for the wrong direction.
PlannedConvolution plan_convolution_operator(const std::string& name, const ConvolutionCall& call,
                                             const Params& params);

/// In fp64, as one matrix product for each filter tap, so that it shares no code with a convolution
/// kernel. `input` has no padding yet.
at::Tensor reference_convolution(const ConvolutionCase& conv, const at::Tensor& input,
                                 const at::Tensor& weight, const at::Tensor& grad_output);

/// The input with that many zeros before and after each spatial dimension; negative amounts crop.
at::Tensor pad_spatially(const at::Tensor& input, const Sizes& before, const Sizes& after);

}  // namespace torchlap::detail
