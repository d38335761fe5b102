#include <ATen/ATen.h>
#include <ATen/native/ConvUtils.h>
#include <fmt/format.h>

#include <array>

#include "pipelines/kernels/convolution.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// Says which libraries libtorch may choose among, until it is destroyed.
class ConvolutionLibraries {
 public:
  ConvolutionLibraries(bool onednn, bool cudnn) { set({onednn, cudnn, false}); }
  ConvolutionLibraries(const ConvolutionLibraries&) = delete;
  ConvolutionLibraries& operator=(const ConvolutionLibraries&) = delete;
  ~ConvolutionLibraries() { set(before_); }

 private:
  static void set(const std::array<bool, 3>& enabled) {
    at::globalContext().setUserEnabledMkldnn(enabled[0]);
    at::globalContext().setUserEnabledCuDNN(enabled[1]);
    at::globalContext().setUserEnabledNNPACK(enabled[2]);
  }

  std::array<bool, 3> before_{at::globalContext().userEnabledMkldnn(),
                              at::globalContext().userEnabledCuDNN(),
                              at::globalContext().userEnabledNNPACK()};
};

/// The arguments that the forward and the backward operator share.
using SharedArguments = c10::ArrayRef<c10::IValue>;
enum SharedArgument : std::uint8_t {
  kInput,
  kWeight,
  kBias,
  kStride,
  kPadding,
  kDilation,
  kTransposed,
  kOutputPadding,
  kGroups
};

std::string libtorch_choice(SharedArguments given) {
  using at::native::ConvBackend;
  switch (at::native::select_conv_backend(
      given[kInput].toTensor(), given[kWeight].toTensor(), std::nullopt,
      given[kStride].toSymIntVector(), given[kPadding].toSymIntVector(),
      given[kDilation].toSymIntVector(), given[kTransposed].toBool(),
      given[kOutputPadding].toSymIntVector(), given[kGroups].toInt(), std::nullopt)) {
    case ConvBackend::Mkldnn:
      return "onednn";
    case ConvBackend::Cudnn:
      return "cudnn";
    case ConvBackend::Slow2d:
    case ConvBackend::Slow3d:
    case ConvBackend::SlowDilated2d:
    case ConvBackend::SlowDilated3d:
      return "im2col";
    case ConvBackend::CudaDepthwise2d:
    case ConvBackend::CudaDepthwise3d:
    case ConvBackend::Winograd3x3Depthwise:
      return "depthwise";
    case ConvBackend::NnpackSpatial:
      return "nnpack";
    default:
      return "another kernel";
  }
}

/// libtorch keeps small problems from oneDNN, but has an operator that always goes there.
Decline onednn_forward(Stack& stack) {
  stack = {at::mkldnn_convolution(stack[kInput].toTensor(), stack[kWeight].toTensor(), std::nullopt,
                                  stack[kPadding].toDimVector(), stack[kStride].toDimVector(),
                                  stack[kDilation].toDimVector(), stack[kGroups].toInt())};
  return std::nullopt;
}

/// Backward, an input that is in oneDNN's own tensor type is always sent there.
std::function<Decline(Stack&)> onednn_backward(const at::Tensor& input,
                                               std::function<Decline(Stack&)> original) {
  if (!input.is_contiguous() || input.dim() == 3) {
    throw Unsupported(
        "libtorch does not send this gradient to oneDNN in this memory format and rank");
  }
  return [original = std::move(original), converted = input.to_mkldnn()](Stack& stack) {
    stack[1 + kInput] = converted;
    return original(stack);
  };
}

}  // namespace

Stack Convolution::arguments() const {
  Stack stack{input,    weight, c10::IValue(),        stride, padding,
              dilation, false,  Sizes(stride.size()), groups};
  if (!is_forward()) {
    stack.emplace(stack.begin(), grad_output);
    stack.emplace_back(std::array{direction == Direction::backward_data,
                                  direction == Direction::backward_weight, false});
  }
  return stack;
}

Replacement builtin_convolution(const std::string& target, const std::string& name) {
  const auto plan = [target, name](const Stack& arguments,
                                   const Params& params) -> PlannedOperator {
    const bool forward = target == kConvolution;
    const SharedArguments shared = SharedArguments(arguments).slice(forward ? 0 : 1);
    const at::Tensor& input = shared[kInput].toTensor();
    if (name == "cudnn" && !input.is_cuda()) {
      throw Unsupported("cuDNN needs a CUDA device");
    }
    if (name == "onednn" && !(input.is_cpu() && at::hasMKLDNN())) {
      throw Unsupported("oneDNN needs the CPU, and a libtorch that was built with it");
    }
    const auto original = operator_replacement(target, target).value().plan(arguments, params).run;
    const std::string choice = libtorch_choice(shared);
    if (name == "native" || name == choice) {
      return {original, choice};
    }
    // In other dtypes, the cause may be that this CPU lacks the instructions.
    if (name == "onednn" && input.scalar_type() == at::kFloat) {
      return {forward ? onednn_forward : onednn_backward(input, original), name};
    }
    throw Unsupported(
        fmt::format("libtorch runs this case with {} here, and not with {}", choice, name));
  };
  return {target, name, plan, /*is_builtin=*/true};
}

std::vector<Backend> builtin_convolutions() {
  std::vector<Backend> backends;
  for (const std::string name : {"onednn", "im2col", "cudnn"}) {
    const Override libraries = [name](const OverrideContext&) {
      return std::make_shared<ConvolutionLibraries>(name == "onednn", name == "cudnn");
    };
    Backend& backend = backends.emplace_back(Backend{.name = name, .overrides = {libraries}});
    for (const char* target : {kConvolution, kConvolutionBackward}) {
      backend.replacements.push_back(
          std::make_shared<const Replacement>(builtin_convolution(target, name)));
    }
  }
  return backends;
}

}  // namespace torchlap::detail
