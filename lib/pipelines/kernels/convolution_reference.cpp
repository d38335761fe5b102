#include <ATen/ATen.h>

#include <cmath>

#include "pipelines/kernels/convolution.hpp"

namespace torchlap::detail {
namespace {

/// Sums in fp64, beside the same sums as a plain kernel makes them: it rounds each piece, and each
/// partial sum, to its dtype.
struct PiecewiseSums {
  /// Adds `piece` to the part of the sums that `part` selects.
  void add(const std::function<at::Tensor(const at::Tensor&)>& part,
           const at::Tensor& piece) const {
    const at::Tensor sums = part(exact);
    sums.add_(piece.reshape(sums.sizes()));
    part(naive).add_(piece.reshape(sums.sizes()).to(naive.scalar_type()));
  }

  at::Tensor exact;
  at::Tensor naive;
};

/// From [N, G, C, padded input...] to [N, G, C, output...]: the input that one filter tap meets.
at::Tensor met_by_tap(at::Tensor padded, const Convolution& conv, std::int64_t tap) {
  for (std::int64_t d = std::ssize(conv.stride); d-- > 0; tap /= conv.weight.size(2 + d)) {
    const std::int64_t start = tap % conv.weight.size(2 + d) * conv.dilation[d];
    const std::int64_t last = start + (conv.output_sizes[2 + d] - 1) * conv.stride[d];
    padded = padded.slice(3 + d, start, last + 1, conv.stride[d]);
  }
  return padded;
}

/// Kernels split the long sum of a weight's gradient by image, or into up to 128 pieces.
void add_weight_gradient(const PiecewiseSums& sums, std::int64_t tap, const at::Tensor& x,
                         const at::Tensor& y) {
  const std::int64_t pieces = std::max<std::int64_t>(x.size(0), 128);
  const auto split = [&](const at::Tensor& tensor) {  // to pieces of [G, channels, positions]
    return tensor.flatten(3).movedim(0, 2).flatten(2).chunk(pieces, 2);
  };
  const Tensors xs = split(x);
  const Tensors ys = split(y);
  for (std::size_t i = 0; i < xs.size(); ++i) {
    sums.add([&](const at::Tensor& all) { return all.select(3, tap); }, ys[i].bmm(xs[i].mT()));
  }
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
  // A GPU may multiply fp32 as TF32, which has fp16's precision.
  const bool may_be_tf32 = conv.weight.scalar_type() == at::kFloat && !x.is_cpu();
  const at::ScalarType dtype = may_be_tf32 ? at::kHalf : conv.weight.scalar_type();
  const at::IntArrayRef sizes =
      std::array{y.sizes(), x.sizes(), w.sizes()}.at(static_cast<std::size_t>(conv.direction));
  const PiecewiseSums sums{x.new_zeros(sizes), x.new_zeros(sizes, dtype)};
  for (std::int64_t tap = 0; tap < w.size(3); ++tap) {
    const auto met = [&](const at::Tensor& padded) { return met_by_tap(padded, conv, tap); };
    if (conv.is_forward()) {
      sums.add(std::identity(),
               at::einsum("gkc,ngcp->ngkp", {w.select(3, tap), met(x).flatten(3)}));
    } else if (conv.direction == Direction::backward_data) {
      sums.add(met, at::einsum("gkc,ngkp->ngcp", {w.select(3, tap), y.flatten(3)}));
    } else {
      add_weight_gradient(sums, tap, met(x), y);
    }
  }
  const auto as_result = [&](const at::Tensor& all) {
    if (conv.direction == Direction::backward_weight) {
      return all.view(conv.weight.sizes());
    }
    at::Tensor result = all.flatten(1, 2);
    for (std::int64_t d = 0; !conv.is_forward() && d < std::ssize(conv.padding); ++d) {
      result = result.narrow(2 + d, conv.padding[d], conv.input.size(2 + d));
    }
    return result;
  };
  const at::Tensor exact = as_result(sums.exact);
  const double terms = static_cast<double>(y.numel()) * static_cast<double>(w.size(2) * w.size(3)) /
                       static_cast<double>(exact.numel());
  // A case's values are normal, so each term is about 1.
  return expect(exact, as_result(sums.naive), dtype, {}, {terms, std::sqrt(terms)});
}

}  // namespace torchlap::detail
