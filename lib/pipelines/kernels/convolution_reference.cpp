#include <ATen/ATen.h>

#include "pipelines/kernels/convolution.hpp"

namespace torchlap::detail {

at::Tensor pad_spatially(const at::Tensor& input, const Sizes& before, const Sizes& after) {
  Sizes amounts;
  for (std::size_t d = before.size(); d-- > 0;) {
    amounts.insert(amounts.end(), {before[d], after[d]});
  }
  return at::constant_pad_nd(input, amounts);
}

at::Tensor reference_convolution(const ConvolutionCase& conv, const at::Tensor& input,
                                 const at::Tensor& weight, const at::Tensor& grad_output) {
  const Sizes output = conv.output();
  const auto dims = std::ssize(output);
  // x [N, G, C, padded input...], w [G, K, C, taps] and y [N, G, K, positions].
  const at::Tensor x = pad_spatially(input.to(at::kDouble), conv.left_pad, conv.right_pad)
                           .unflatten(1, {conv.groups, -1});
  const at::Tensor w = weight.to(at::kDouble, false, true)
                           .reshape({conv.groups, conv.out_channels, conv.in_channels, -1});
  const Sizes y_sizes{conv.batch, conv.groups, conv.out_channels, c10::multiply_integers(output)};
  const at::Tensor y =
      grad_output.defined() ? grad_output.to(at::kDouble).reshape(y_sizes) : x.new_zeros(y_sizes);
  if (conv.direction == Direction::backward_data) {
    x.zero_();
  }

  for (std::int64_t tap = 0; tap < w.size(3); ++tap) {
    at::Tensor seen = x;  // [N, G, C, output...]: the input that this tap meets
    for (std::int64_t d = dims - 1, rest = tap; d >= 0; rest /= conv.filter[d], --d) {
      const std::int64_t start = rest % conv.filter[d] * conv.dilation[d];
      seen = seen.slice(3 + d, start, start + (output[d] - 1) * conv.stride[d] + 1, conv.stride[d]);
    }
    const at::Tensor tap_weight = w.select(3, tap);
    switch (conv.direction) {
      case Direction::forward:
        y.add_(at::einsum("gkc,ngcp->ngkp", {tap_weight, seen.flatten(3)}));
        break;
      case Direction::backward_data:
        seen.add_(at::einsum("gkc,ngkp->ngcp", {tap_weight, y}).reshape(seen.sizes()));
        break;
      case Direction::backward_weight:
        tap_weight.copy_(at::einsum("ngkp,ngcp->gkc", {y, seen.flatten(3)}));
        break;
    }
  }

  if (conv.direction == Direction::forward) {
    return y.flatten(1, 2).unflatten(2, output);
  }
  if (conv.direction == Direction::backward_weight) {
    return w.reshape(weight.sizes());
  }
  at::Tensor grad_input = x.flatten(1, 2);
  for (std::int64_t d = 0; d < dims; ++d) {
    grad_input = grad_input.narrow(2 + d, conv.left_pad[d], conv.input[d]);
  }
  return grad_input;
}

}  // namespace torchlap::detail
