// A user's convolutions, right and wrong.
#include <ATen/ATen.h>
#include <torch/library.h>

namespace {

using at::IntArrayRef;
using at::Tensor;

/// Computes `tile` images at a time. A tile of 3 is a fault: it leaves out the last input channel.
Tensor tiled_convolution(const Tensor& input, const Tensor& weight,
                         const std::optional<Tensor>& bias, IntArrayRef stride, IntArrayRef padding,
                         IntArrayRef dilation, bool transposed, IntArrayRef output_padding,
                         std::int64_t groups, std::int64_t tile) {
  const Tensor filter = weight.clone();
  if (tile == 3) {
    filter.select(1, -1).zero_();
  }
  std::vector<Tensor> parts = input.split(tile);
  for (Tensor& part : parts) {
    part = at::convolution(part, filter, bias, stride, padding, dilation, transposed,
                           output_padding, groups);
  }
  return at::cat(parts);
}

/// Sums the weight's gradient over `split_k` parts of the batch, which must divide it to be right.
std::tuple<Tensor, Tensor, Tensor> split_gradient(
    const Tensor& grad_output, const Tensor& input, const Tensor& weight,
    at::OptionalIntArrayRef bias_sizes, IntArrayRef stride, IntArrayRef padding,
    IntArrayRef dilation, bool transposed, IntArrayRef output_padding, std::int64_t groups,
    std::array<bool, 3> wanted, std::int64_t split_k) {
  const std::int64_t size = input.size(0) / split_k;
  const Tensor sum = at::zeros_like(weight);
  for (std::int64_t part = 0; part < split_k && size > 0; ++part) {
    sum.add_(std::get<1>(at::convolution_backward(
        grad_output.narrow(0, part * size, size), input.narrow(0, part * size, size), weight,
        bias_sizes, stride, padding, dilation, transposed, output_padding, groups, wanted)));
  }
  return {Tensor(), sum, Tensor()};
}

/// Gives its last result again for an input at the same address.
Tensor cached_convolution(const Tensor& input, const Tensor& weight,
                          const std::optional<Tensor>& bias, IntArrayRef stride,
                          IntArrayRef padding, IntArrayRef dilation, bool transposed,
                          IntArrayRef output_padding, std::int64_t groups) {
  static Tensor last_input;
  static Tensor last_output;
  if (!input.is_same(last_input)) {
    last_input = input;
    last_output = at::convolution(input, weight, bias, stride, padding, dilation, transposed,
                                  output_padding, groups);
  }
  return last_output;
}

/// Prunes the weight where it lies.
Tensor pruning_convolution(const Tensor& input, const Tensor& weight,
                           const std::optional<Tensor>& bias, IntArrayRef stride,
                           IntArrayRef padding, IntArrayRef dilation, bool transposed,
                           IntArrayRef output_padding, std::int64_t groups) {
  return at::convolution(input, weight.relu_(), bias, stride, padding, dilation, transposed,
                         output_padding, groups);
}

}  // namespace

TORCH_LIBRARY(convolutions, library) {
  library.def(
      "tiled(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] "
      "dilation, bool transposed, int[] output_padding, int groups, int tile=1) -> Tensor",
      tiled_convolution);
  library.def(
      "cached(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] "
      "dilation, bool transposed, int[] output_padding, int groups) -> Tensor",
      cached_convolution);
  library.def(
      "pruning(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] "
      "dilation, bool transposed, int[] output_padding, int groups) -> Tensor",
      pruning_convolution);
  library.def(
      "split(Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, int[] stride, "
      "int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups, bool[3] "
      "output_mask, int split_k) -> (Tensor, Tensor, Tensor)",
      split_gradient);
}
