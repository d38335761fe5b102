#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "pipelines/kernels/convolution.hpp"
#include "pipelines/kernels/trials.hpp"
#include "tensors/compare.hpp"
#include "tensors/dtypes.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

double volume_of(const Sizes& sizes) {
  double volume = 1;
  for (const std::int64_t size : sizes) {
    volume *= static_cast<double>(size);
  }
  return volume;
}

struct ConvolutionShapes {
  explicit ConvolutionShapes(const ConvolutionCase& conv)
      : input(conv.input), weight(conv.filter), output(conv.output()) {
    input.insert(input.begin(), {conv.batch, conv.groups * conv.in_channels});
    weight.insert(weight.begin(), {conv.groups * conv.out_channels, conv.in_channels});
    output.insert(output.begin(), {conv.batch, conv.groups * conv.out_channels});
  }
  double elements() const { return volume_of(input) + volume_of(weight) + volume_of(output); }

  Sizes input;
  Sizes weight;
  Sizes output;
};

/// What the backends of one case share.
class ConvolutionData {
 public:
  ConvolutionData(const ConvolutionCase& conv, const Cell& cell) : conv_(conv) {
    ConvolutionShapes shapes(conv);
    const at::ScalarType dtype = parse_dtype(conv.dtype);
    ConvolutionShapes padded = shapes;
    for (std::size_t d = 0; d < conv.input.size(); ++d) {
      padded.input[2 + d] += conv.left_pad[d] + conv.right_pad[d];
    }
    // Both memory formats, and for the check four tensors in fp64.
    require_case_memory(padded.elements() * static_cast<double>(3 * c10::elementSize(dtype) +
                                                                (cell.workload.check ? 32 : 0)),
                        cell.device);
    input_ = case_tensor(shapes.input, cell, dtype, 0);
    weight_ = case_tensor(shapes.weight, cell, dtype, 1);
    if (conv.direction != Direction::forward) {
      grad_output_ = case_tensor(shapes.output, cell, dtype, 2);
    }
  }

  /// ATen pads both sides alike, so what one side has beyond the other is made part of the input.
  ConvolutionCall call(bool channels_last) const {
    Sizes common = conv_.left_pad;
    Sizes before = common;
    Sizes after = common;
    for (std::size_t d = 0; d < common.size(); ++d) {
      common[d] = std::min(conv_.left_pad[d], conv_.right_pad[d]);
      before[d] = conv_.left_pad[d] - common[d];
      after[d] = conv_.right_pad[d] - common[d];
    }
    // Copies, so that a kernel that writes to its inputs cannot change the reference.
    const auto arrange = [&](const at::Tensor& tensor) {
      const std::int64_t channels = channels_last ? -1 : 1;
      return tensor.defined() ? tensor.movedim(1, channels)
                                    .clone(at::MemoryFormat::Contiguous)
                                    .movedim(channels, 1)
                              : tensor;
    };
    return {conv_.direction,  arrange(pad_spatially(input_, before, after)),
            arrange(weight_), arrange(grad_output_),
            conv_.stride,     common,
            conv_.dilation,   conv_.groups};
  }

  const at::Tensor& reference() {
    if (!reference_.defined()) {
      reference_ = reference_convolution(conv_, input_, weight_, grad_output_);
    }
    return reference_;
  }

 private:
  ConvolutionCase conv_;
  at::Tensor input_;
  at::Tensor weight_;
  at::Tensor grad_output_;
  at::Tensor reference_;
};

bool wants_channels_last(const ConvolutionCase& conv, const Params& params) {
  const auto format =
      params.get("memory_format", conv.channels_last() ? "channels_last" : "contiguous");
  if (format != "channels_last" && format != "contiguous") {
    throw InputError(
        fmt::format("memory_format is '{}', but must be contiguous or channels_last", format));
  }
  return format == "channels_last";
}

class ConvolutionCaseTrial : public KernelTrial {
 public:
  ConvolutionCaseTrial(const ConvolutionCase& conv, const Cell& cell, const std::string& name)
      : conv_(conv),
        data_(cell.shared<ConvolutionData>([&] { return ConvolutionData(conv, cell); })),
        is_attention_kernel_too_(cell.backend.attention && cell.backend.attention->name == name) {
    const bool channels_last = wants_channels_last(conv, cell.workload.params);
    call_ = cell.shared<ConvolutionCall>([&] { return data_->call(channels_last); },
                                         channels_last ? "channels_last" : "contiguous")
                .get();
    planned_ = name.find("::") == std::string::npos
                   ? plan_builtin_convolution(name, *call_)
                   : plan_convolution_operator(name, *call_, operator_params(cell.workload.params));
    flops_ = conv.flops();
    bytes_ = ConvolutionShapes(conv).elements() * static_cast<double>(call_->weight.element_size());
    const std::string layout = channels_last ? "NHWGC_GKYXC" : "NGCHW_GKCYX";
    notes_["layout"] = layout;
    if (layout != conv.layout && channels_last == conv.channels_last()) {
      notes_["layout"] += fmt::format(", the nearest that ATen has to {}", conv.layout);
    }
    if (conv.left_pad != conv.right_pad) {
      notes_["padding"] = "the asymmetric part is added to the input, untimed";
    }
    if (!planned_.kernel.empty()) {
      notes_["kernel"] = planned_.kernel;
    }
  }

 private:
  std::optional<std::string> check_output(const CheckContext& context) override {
    at::Tensor output = context.outputs.at("output");
    const at::Tensor& expected = data_->reference();
    const bool data = conv_.direction == Direction::backward_data;
    const auto sizes = data ? call_->input.sizes() : expected.sizes();
    if (!output.defined()) {
      return "it returned no tensor";
    }
    if (output.sizes() != sizes || output.scalar_type() != call_->weight.scalar_type()) {
      return fmt::format("it returned {} {}, not {} {}", dtype_name(output.scalar_type()),
                         fmt::join(output.sizes(), "x"), conv_.dtype, fmt::join(sizes, "x"));
    }
    for (std::int64_t d = 0; data && d < std::ssize(conv_.input); ++d) {
      output = output.narrow(2 + d, conv_.left_pad[d] - call_->padding[d], conv_.input[d]);
    }
    const double allowed = tolerance(expected) * expected.abs().max().item<double>();
    const auto worst = find_mismatch(output, expected, allowed);
    context.compare({{"output", output}}, {{"output", expected}}, output.scalar_type());
    const double error = accuracy_of(output, expected).error;
    if (!worst || (context.tolerance && error <= *context.tolerance)) {
      return std::nullopt;
    }
    return fmt::format(
        "it differs from the fp64 reference by {:.3g}, where rounding explains {:.3g}; {}",
        std::abs(worst->actual - worst->expected), allowed, error_text(error, context.tolerance));
  }

  /// One element, so that no sample of the values shows it. Weights may be packed beforehand.
  SilentChange change_input() override {
    const bool forward = conv_.direction == Direction::forward;
    const at::Tensor& input = forward ? call_->input : call_->grad_output;
    Sizes position{input.size(0) / 3, input.size(1) * 2 / 3};
    for (std::size_t d = 0; d < conv_.input.size(); ++d) {
      const auto [in, out] = linked_positions(d);
      position.push_back(forward ? in : out);
    }
    constexpr double kHuge = 1024;
    return {input, position, kHuge};
  }

  /// A place in the input along dimension `d`, and one in the output that reads it. Strides pass
  /// over some places, and padding is all that others read.
  std::pair<std::int64_t, std::int64_t> linked_positions(std::size_t d) const {
    const std::int64_t outputs = conv_.output()[d];
    for (std::int64_t i = 0; i < outputs * conv_.filter[d]; ++i) {
      const std::int64_t out = (outputs / 3 + i / conv_.filter[d]) % outputs;
      const std::int64_t in =
          out * conv_.stride[d] + i % conv_.filter[d] * conv_.dilation[d] - conv_.left_pad[d];
      if (in >= 0 && in < conv_.input[d]) {
        return {in + conv_.left_pad[d] - call_->padding[d], out};
      }
    }
    return {0, 0};
  }

  Outputs call(Lap& lap) override {
    if (is_attention_kernel_too_) {
      lap.backend_took_effect();
    }
    return {{"output", planned_.run()}};
  }

  /// An operator's `split_k` is the line's, unless the backend names one.
  Params operator_params(Params params) const {
    const bool searched = params.get(kSearchesSplitKParam, false);
    if (searched && conv_.split_k != kSearchSplitK &&
        params.get<std::int64_t>("split_k", conv_.split_k) != conv_.split_k) {
      throw Unsupported(fmt::format("the line sets splitK to {}", conv_.split_k));
    }
    if (!params.contains("split_k") && conv_.direction != Direction::forward &&
        conv_.split_k != kSearchSplitK) {
      params.set("split_k", conv_.split_k);
    }
    return params;
  }

  /// Relative to the largest value: a few roundings in the dtype, as partial sums take, and the
  /// random walk of a sum in fp32. A GPU may multiply fp32 as TF32, which has fp16's precision.
  double tolerance(const at::Tensor& expected) const {
    const double epsilon = std::max(epsilon_of(call_->weight.scalar_type()),
                                    expected.is_cpu() ? 0 : epsilon_of(at::kHalf));
    const double terms = flops_ / 2 / static_cast<double>(expected.numel());
    // One small value says nothing of the size of the terms that it sums.
    const double typical = std::sqrt(terms) / std::max(expected.abs().max().item<double>(), 1e-30);
    const double roundings = conv_.direction == Direction::forward ? 4 : 8;
    return (roundings * epsilon + std::sqrt(terms) * epsilon_of(at::kFloat)) *
           std::max(1.0, typical);
  }

  ConvolutionCase conv_;
  std::shared_ptr<ConvolutionData> data_;
  /// cuDNN is one backend for both kinds of case, and here gets no attention call.
  bool is_attention_kernel_too_;
  const ConvolutionCall* call_ = nullptr;
  PlannedConvolution planned_;
};

}  // namespace

std::unique_ptr<Trial> bind_convolution(const ConvolutionCase& conv, const Cell& cell) {
  const auto& kernel = cell.backend.attention;
  const auto name = cell.workload.params.get(kConvolutionParam, "native");
  if (name == "native" && kernel && kernel->name != "native") {
    throw Unsupported(
        fmt::format("{} is an attention kernel, and this is a convolution case", kernel->name));
  }
  if (conv.dtype.empty()) {
    throw Unsupported(
        fmt::format("ATen has no equivalent of ckProfiler's dtype {}, which is 8-bit or mixed",
                    conv.dtype_code));
  }
  return std::make_unique<ConvolutionCaseTrial>(conv, cell, name);
}

}  // namespace torchlap::detail
