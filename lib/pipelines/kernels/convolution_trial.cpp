#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "attention/kernels/builtin.hpp"
#include "pipelines/kernels/convolution.hpp"
#include "pipelines/kernels/trials.hpp"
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
    // Both memory formats, and for the check six tensors in fp64.
    require_case_memory(padded.elements() * static_cast<double>(3 * c10::elementSize(dtype) +
                                                                (cell.workload.check ? 48 : 0)),
                        cell.device);
    input_ = case_tensor(shapes.input, cell, dtype, 0);
    weight_ = case_tensor(shapes.weight, cell, dtype, 1);
    if (conv.direction != Direction::forward) {
      grad_output_ = case_tensor(shapes.output, cell, dtype, 2);
    }
  }

  /// ATen pads both sides alike, so what one side has beyond the other is made part of the input.
  Convolution call(bool channels_last) const {
    Sizes common = conv_.left_pad;
    Sizes before = common;
    Sizes after = common;
    for (std::size_t d = 0; d < common.size(); ++d) {
      common[d] = std::min(conv_.left_pad[d], conv_.right_pad[d]);
      before[d] = conv_.left_pad[d] - common[d];
      after[d] = conv_.right_pad[d] - common[d];
    }
    const auto arrange = [&](const at::Tensor& tensor) {
      const std::int64_t channels = channels_last ? -1 : 1;
      return tensor.defined() ? tensor.movedim(1, channels)
                                    .clone(at::MemoryFormat::Contiguous)
                                    .movedim(channels, 1)
                              : tensor;
    };
    return {conv_.direction,
            arrange(pad_spatially(input_, before, after)),
            arrange(weight_),
            arrange(grad_output_),
            conv_.stride,
            common,
            conv_.dilation,
            conv_.groups,
            ConvolutionShapes(conv_).output};
  }

  /// The reference is dear, and every backend and configuration asks for the same one.
  Expected reference(const Convolution& conv, const Call& call) {
    if (!std::ranges::equal(call.tensors(), referenced_inputs_, identical)) {
      reference_ = reference_convolution(conv);
      referenced_inputs_ = call.copy_of_inputs();
    }
    return reference_;
  }

 private:
  ConvolutionCase conv_;
  at::Tensor input_;
  at::Tensor weight_;
  at::Tensor grad_output_;
  Expected reference_;
  Tensors referenced_inputs_;
};

/// One convolution, or one of its gradients, on a planned kernel.
class ConvolutionCall final : public Call {
 public:
  ConvolutionCall(Convolution conv, PlannedOperator planned, ConvolutionData& data)
      : conv_(std::move(conv)),
        arguments_(conv_.arguments()),
        planned_(std::move(planned)),
        data_(data) {}

  const char* kind() const override { return "convolution"; }

  std::string describe() const override {
    return fmt::format("input={} weight={} stride={} padding={} dilation={} groups={}",
                       fmt::join(conv_.input.sizes(), "x"), fmt::join(conv_.weight.sizes(), "x"),
                       fmt::join(conv_.stride, "x"), fmt::join(conv_.padding, "x"),
                       fmt::join(conv_.dilation, "x"), conv_.groups);
  }

  CallSize size() const override {
    return {conv_.input.is_cpu(),
            volume_of(conv_.output_sizes) * static_cast<double>(conv_.weight[0].numel())};
  }

  OutputForm output_form() const override {
    const std::array sizes{at::IntArrayRef(conv_.output_sizes), conv_.input.sizes(),
                           conv_.weight.sizes()};
    return {at::DimVector(sizes.at(static_cast<std::size_t>(conv_.direction))),
            conv_.weight.scalar_type(), conv_.input.device()};
  }

  /// In the order of the operator's arguments. A kernel may pack all but the first beforehand.
  std::vector<CallInput> inputs() const override {
    if (conv_.is_forward()) {
      return {{"input", conv_.input}, {"weight", conv_.weight, false}};
    }
    return {{"grad_output", conv_.grad_output},
            {"input", conv_.input, false},
            {"weight", conv_.weight, false}};
  }

  at::Tensor run() const override { return run_on({}); }

  at::Tensor run_on(const Tensors& tensors) const override {
    Stack stack = arguments_;
    std::ranges::copy(tensors, stack.begin());
    if (const Decline decline = planned_.run(stack)) {
      throw Unsupported(*decline);
    }
    const c10::IValue& result = stack.at(conv_.direction == Direction::backward_weight ? 1 : 0);
    return result.isTensor() ? result.toTensor() : at::Tensor();
  }

  Expected expect(const Tensors& tensors, const at::Tensor& /*rows*/) const override {
    ConvolutionCall changed = *this;
    (conv_.is_forward() ? changed.conv_.input : changed.conv_.grad_output) = tensors.front();
    return data_.reference(changed.conv_, changed);
  }

 private:
  Convolution conv_;
  Stack arguments_;
  PlannedOperator planned_;
  ConvolutionData& data_;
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

/// An operator's `split_k` is the line's, unless the backend names one.
Params with_split_k(Params params, const ConvolutionCase& conv) {
  const bool searched = params.get(kSearchesSplitKParam, false);
  if (searched && conv.split_k != kSearchSplitK &&
      params.get<std::int64_t>("split_k", conv.split_k) != conv.split_k) {
    throw Unsupported(fmt::format("the line sets splitK to {}", conv.split_k));
  }
  if (!params.contains("split_k") && conv.direction != Direction::forward &&
      conv.split_k != kSearchSplitK) {
    params.set("split_k", conv.split_k);
  }
  return params;
}

/// The backend's kernel for `target`, or else `native`.
Replacement replacement_for(const Backend& backend, const std::string& target) {
  for (const auto& replacement : std::views::reverse(backend.replacements)) {
    if (replacement->target == target) {
      return *replacement;
    }
  }
  if (!backend.replacements.empty()) {
    const Replacement& other = *backend.replacements.back();
    throw Unsupported(fmt::format("{} has the schema of {}, and this case is {}", other.name,
                                  other.target, target == kConvolution ? "forward" : "backward"));
  }
  return builtin_convolution(target, "native");
}

class ConvolutionCaseTrial : public KernelTrial {
 public:
  ConvolutionCaseTrial(const ConvolutionCase& conv, const Cell& cell) {
    data_ = cell.shared<ConvolutionData>([&] { return ConvolutionData(conv, cell); });
    const Params& params = cell.workload.params;
    const bool channels_last = wants_channels_last(conv, params);
    const Convolution& given = *cell.shared<Convolution>(
        [&] { return data_->call(channels_last); }, channels_last ? "channels_last" : "contiguous");
    const Replacement kernel = replacement_for(cell.backend, given.target());
    const PlannedOperator planned =
        kernel.plan(given.arguments(), kernel.is_builtin ? params : with_split_k(params, conv));
    call_ = std::make_unique<ConvolutionCall>(given, planned, *data_);
    swap_.is_builtin = kernel.is_builtin;
    flops_ = conv.flops();
    bytes_ = ConvolutionShapes(conv).elements() * static_cast<double>(given.weight.element_size());
    const std::string layout = channels_last ? "NHWGC_GKYXC" : "NGCHW_GKCYX";
    notes_["layout"] = layout;
    if (layout != conv.layout && channels_last == conv.channels_last()) {
      notes_["layout"] += fmt::format(", the nearest that ATen has to {}", conv.layout);
    }
    if (conv.left_pad != conv.right_pad) {
      notes_["padding"] = "the asymmetric part is added to the input, untimed";
    }
    if (!planned.kernel.empty()) {
      notes_["kernel"] = planned.kernel;
    }
  }

  Swap* own_swap() override { return &swap_; }
  Tensors inputs() const override { return call_->tensors(); }
  /// The audit has checked the one call that there is.
  std::optional<std::string> check(const CheckContext& /*context*/) override {
    return std::nullopt;
  }

 private:
  Outputs call(Lap& /*lap*/) override { return {{"output", swap_.run(*call_)}}; }

  std::shared_ptr<ConvolutionData> data_;
  Swap swap_;
  std::unique_ptr<ConvolutionCall> call_;
};

}  // namespace

std::unique_ptr<Trial> bind_convolution(const ConvolutionCase& conv, const Cell& cell) {
  const auto& kernel = cell.backend.attention;
  if (cell.backend.replacements.empty() && kernel && !attention::detail::is_native(*kernel)) {
    throw Unsupported(
        fmt::format("{} is an attention kernel, and this is a convolution case", kernel->name));
  }
  if (conv.dtype.empty()) {
    throw Unsupported(
        fmt::format("ATen has no equivalent of ckProfiler's dtype {}, which is 8-bit or mixed",
                    conv.dtype_code));
  }
  return std::make_unique<ConvolutionCaseTrial>(conv, cell);
}

}  // namespace torchlap::detail
