#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/ConvUtils.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "pipelines/kernels/convolution.hpp"
#include "pipelines/kernels/trials.hpp"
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

std::string libtorch_choice(const ConvolutionCall& call) {
  using at::native::ConvBackend;
  const auto symbolic = [](const Sizes& sizes) { return c10::fromIntArrayRefSlow(sizes); };
  const Sizes none(call.stride.size());
  switch (at::native::select_conv_backend(
      call.input, call.weight, std::nullopt, symbolic(call.stride), symbolic(call.padding),
      symbolic(call.dilation), false, symbolic(none), call.groups, std::nullopt)) {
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

std::array<bool, 3> wanted_gradients(Direction direction) {
  return {direction == Direction::backward_data, direction == Direction::backward_weight, false};
}

std::function<at::Tensor()> aten_convolution(const ConvolutionCall& call) {
  return [call, none = Sizes(call.stride.size())] {
    if (call.direction == Direction::forward) {
      return at::convolution(call.input, call.weight, std::nullopt, call.stride, call.padding,
                             call.dilation, false, none, call.groups);
    }
    const auto gradients = at::convolution_backward(
        call.grad_output, call.input, call.weight, std::nullopt, call.stride, call.padding,
        call.dilation, false, none, call.groups, wanted_gradients(call.direction));
    return call.direction == Direction::backward_data ? std::get<0>(gradients)
                                                      : std::get<1>(gradients);
  };
}

/// libtorch keeps small problems from oneDNN. Forward it has an operator of its own; backward, an
/// input that is in oneDNN's own tensor type is always sent there.
std::function<at::Tensor()> insist_on_onednn(ConvolutionCall call) {
  if (call.direction == Direction::forward) {
    return [call] {
      return at::mkldnn_convolution(call.input, call.weight, std::nullopt, call.padding,
                                    call.stride, call.dilation, call.groups);
    };
  }
  if (!call.input.is_contiguous() || call.input.dim() == 3) {
    throw Unsupported(
        "libtorch does not send this gradient to oneDNN in this memory format and rank");
  }
  call.input = call.input.to_mkldnn();
  return aten_convolution(call);
}

struct ConvolutionOperator {
  c10::OperatorHandle handle;
  bool backward;
  /// Where the extra arguments start.
  std::size_t extras;
};

std::optional<ConvolutionOperator> find_convolution_operator(const std::string& name) {
  auto& dispatcher = c10::Dispatcher::singleton();
  const auto dot = name.find('.');
  const auto handle = dispatcher.findSchema(
      {name.substr(0, dot), dot == std::string::npos ? "" : name.substr(dot + 1)});
  if (!handle) {
    return std::nullopt;
  }
  const c10::FunctionSchema& given = handle->schema();
  for (const bool backward : {false, true}) {
    const auto builtin = dispatcher.findSchemaOrThrow(
        backward ? "aten::convolution_backward" : "aten::convolution", "");
    const c10::FunctionSchema& wanted = builtin.schema();
    const auto same_type = [](const c10::Argument& a, const c10::Argument& b) {
      return *a.type() == *b.type();
    };
    if (std::ranges::mismatch(wanted.arguments(), given.arguments(), same_type).in1 ==
            wanted.arguments().end() &&
        std::ranges::equal(wanted.returns(), given.returns(), same_type)) {
      return ConvolutionOperator{*handle, backward, wanted.arguments().size()};
    }
  }
  return std::nullopt;
}

c10::IValue extra_convolution_argument(const c10::Argument& argument, const Params& params) {
  const std::string& name = argument.name();
  if (!params.contains(name)) {
    if (!argument.default_value()) {
      throw InputError(
          fmt::format("the argument '{0}' has no default: add +{0}=VALUE to the backend", name));
    }
    return *argument.default_value();
  }
  const auto optional = argument.type()->cast<c10::OptionalType>();
  switch ((optional ? optional->getElementType() : argument.type())->kind()) {
    case c10::TypeKind::IntType:
      return params.get<std::int64_t>(name);
    case c10::TypeKind::FloatType:
      return params.get<double>(name);
    case c10::TypeKind::BoolType:
      return params.get<bool>(name);
    case c10::TypeKind::StringType:
      return params.get<std::string>(name);
    default:
      throw InputError(fmt::format("the argument '{}' is not an int, float, bool or str", name));
  }
}

}  // namespace

std::vector<Backend> builtin_convolutions() {
  const auto backend = [](const std::string& name) {
    const Override libraries = [name](const OverrideContext&) {
      return std::make_shared<ConvolutionLibraries>(name == "onednn", name == "cudnn");
    };
    return Backend{.name = name, .params = {{kConvolutionParam, name}}, .overrides = {libraries}};
  };
  return {backend("onednn"), backend("im2col"), backend("cudnn")};
}

PlannedConvolution plan_builtin_convolution(const std::string& name, const ConvolutionCall& call) {
  if (name == "cudnn" && !call.input.is_cuda()) {
    throw Unsupported("cuDNN needs a CUDA device");
  }
  if (name == "onednn" && !(call.input.is_cpu() && at::hasMKLDNN())) {
    throw Unsupported("oneDNN needs the CPU, and a libtorch that was built with it");
  }
  const std::string choice = libtorch_choice(call);
  if (name == "native" || name == choice) {
    return {aten_convolution(call), choice};
  }
  // In other dtypes, the cause may be that this CPU lacks the instructions.
  if (name == "onednn" && call.input.scalar_type() == at::kFloat) {
    return {insist_on_onednn(call), name};
  }
  throw Unsupported(
      fmt::format("libtorch runs this case with {} here, and not with {}", choice, name));
}

std::optional<std::vector<std::string>> convolution_operator_extras(const std::string& name) {
  const auto found = find_convolution_operator(name);
  if (!found) {
    return std::nullopt;
  }
  std::vector<std::string> names;
  const auto& arguments = found->handle.schema().arguments();
  for (std::size_t i = found->extras; i < arguments.size(); ++i) {
    names.push_back(arguments[i].name());
  }
  return names;
}

PlannedConvolution plan_convolution_operator(const std::string& name, const ConvolutionCall& call,
                                             const Params& params) {
  const auto found = find_convolution_operator(name);
  if (!found) {
    throw InputError(fmt::format("{} is not an operator with the schema of a convolution", name));
  }
  if (found->backward == (call.direction == Direction::forward)) {
    throw Unsupported(fmt::format("{} has the schema of {}, and this case is {}", name,
                                  found->backward ? "convolution_backward" : "convolution",
                                  found->backward ? "forward" : "backward"));
  }
  torch::jit::Stack arguments{call.input,   call.weight,   c10::IValue(), call.stride,
                              call.padding, call.dilation, false,         Sizes(call.stride.size()),
                              call.groups};
  if (found->backward) {
    arguments.emplace(arguments.begin(), call.grad_output);
    arguments.emplace_back(wanted_gradients(call.direction));
  }
  const auto& declared = found->handle.schema().arguments();
  for (std::size_t i = found->extras; i < declared.size(); ++i) {
    arguments.push_back(extra_convolution_argument(declared[i], params));
  }
  const std::size_t result = call.direction == Direction::backward_weight ? 1 : 0;
  return {[handle = found->handle, arguments, result] {
    torch::jit::Stack stack = arguments;
    handle.callBoxed(stack);
    return stack.at(result).isTensor() ? stack[result].toTensor() : at::Tensor();
  }};
}

}  // namespace torchlap::detail
