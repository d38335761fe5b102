#include <ATen/ATen.h>

#include <cmath>

#include "pipelines/kernels/convolution.hpp"

namespace torchlap::detail {
namespace {

/// From [N, G, C, padded input...] to [N, G, C, output...]: the input that one filter tap meets.
at::Tensor met_by_tap(at::Tensor padded, const Convolution& conv, std::int64_t tap) {
  for (std::int64_t d = std::ssize(conv.stride); d-- > 0; tap /= conv.weight.size(2 + d)) {
    const std::int64_t start = tap % conv.weight.size(2 + d) * conv.dilation[d];
    const std::int64_t last = start + (conv.output_sizes[2 + d] - 1) * conv.stride[d];
    padded = padded.slice(3 + d, start, last + 1, conv.stride[d]);
  }
  return padded;
}

}  // namespace

at::Tensor pad_spatially(const at::Tensor& input, const Sizes& before, const Sizes& after) {
  Sizes amounts;
  for (std::size_t d = before.size(); d-- > 0;) {
    amounts.insert(amounts.end(), {before[d], after[d]});
  }
  return at::constant_pad_nd(input, amounts);
}

Expected reference_convolution(const Convolution& conv) {
  // x [N, G, C, padded input...], w [G, K, C, taps] and y [N, G, K, output...].
  const at::Tensor x = pad_spatially(conv.input.to(at::kDouble), conv.padding, conv.padding)
                           .unflatten(1, {conv.groups, -1});
  const at::Tensor w = conv.weight.to(at::kDouble).flatten(2).unflatten(0, {conv.groups, -1});
  const at::Tensor y =
      (conv.is_forward() ? x.new_empty(conv.output_sizes) : conv.grad_output.to(at::kDouble))
          .unflatten(1, {conv.groups, -1});
  const at::IntArrayRef sizes =
      std::array{y.sizes(), x.sizes(), w.sizes()}.at(static_cast<std::size_t>(conv.direction));
  const at::Tensor sums = x.new_zeros(sizes);
  for (std::int64_t tap = 0; tap < w.size(3); ++tap) {
    const at::Tensor met = met_by_tap(x, conv, tap);
    if (conv.is_forward()) {
      sums.flatten(3).add_(at::einsum("gkc,ngcp->ngkp", {w.select(3, tap), met.flatten(3)}));
    } else if (conv.direction == Direction::backward_data) {
      met_by_tap(sums, conv, tap)
          .add_(
              at::einsum("gkc,ngkp->ngcp", {w.select(3, tap), y.flatten(3)}).reshape(met.sizes()));
    } else {
      sums.select(3, tap).copy_(at::einsum("ngkp,ngcp->gkc", {y.flatten(3), met.flatten(3)}));
    }
  }
  at::Tensor exact = conv.direction == Direction::backward_weight ? sums.view(conv.weight.sizes())
                                                                  : sums.flatten(1, 2);
  for (std::int64_t d = 0;
       conv.direction == Direction::backward_data && d < std::ssize(conv.padding); ++d) {
    exact = exact.narrow(2 + d, conv.padding[d], conv.input.size(2 + d));
  }
  const double terms = static_cast<double>(y.numel()) * static_cast<double>(w.size(2) * w.size(3)) /
                       static_cast<double>(exact.numel());
  // A GPU may multiply fp32 as TF32, which has fp16's precision.
  const bool may_be_tf32 = conv.weight.scalar_type() == at::kFloat && !x.is_cpu();
  // A case's values are normal, so each term is about 1. Gradients are often summed in many pieces.
  return expect(exact, exact, may_be_tf32 ? at::kHalf : conv.weight.scalar_type(), {},
                {terms, std::sqrt(terms), conv.is_forward() ? 2.0 : 6.0});
}

}  // namespace torchlap::detail
