// A user's dispatcher operator or function as a kernel.
#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "attention/binding/arguments.hpp"
#include "attention/binding/bound_kernel.hpp"
#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"
#include "torchlap/attention/sdpa.hpp"

namespace torchlap::attention {
namespace detail {
namespace {

constexpr std::array kSdpaTypes{"Tensor", "Tensor", "Tensor", "Tensor?",
                                "float",  "bool",   "float?", "bool"};

bool has_sdpa_schema(const c10::FunctionSchema& schema) {
  const auto& arguments = schema.arguments();
  bool fits = arguments.size() >= kSdpaTypes.size() && !schema.returns().empty() &&
              schema.returns()[0].type()->str() == "Tensor";
  for (std::size_t i = 0; fits && i < kSdpaTypes.size(); ++i) {
    fits = arguments[i].type()->str() == kSdpaTypes[i];
  }
  return fits;
}

Argument argument_of(const c10::Argument& argument) {
  return {argument.name(), argument.type()->str(), argument.default_value()};
}

Kernel own_schema_kernel(const std::string& name, const c10::OperatorHandle& handle) {
  Signature signature{.name = name};
  std::ranges::transform(handle.schema().arguments(), std::back_inserter(signature.arguments),
                         argument_of);
  std::ranges::transform(handle.schema().returns(), std::back_inserter(signature.results),
                         argument_of);
  return bound_kernel(std::move(signature), [handle](std::vector<c10::IValue> stack) {
    handle.callBoxed(stack);
    if (stack.size() == 1 && stack.front().isTensorList()) {
      const std::vector<at::Tensor> results = stack.front().toTensorVector();
      stack.assign(results.begin(), results.end());
    }
    return stack;
  });
}

/// An operator claims a feature by naming it in its schema.
Features features_in(const c10::FunctionSchema& schema) {
  const auto takes = [&](std::string_view name, std::string_view type) {
    return std::ranges::any_of(schema.arguments(), [&](const c10::Argument& argument) {
      return argument.name() == name && argument.type()->str() == type;
    });
  };
  const auto& results = schema.returns();
  return {.softcap = takes("softcap", "float") || takes("softcap", "float?"),
          .sinks = takes("sinks", "Tensor?"),
          .log_sum_exp = results.size() > 1 && results[1].type()->str() == "Tensor" &&
                         results[1].name() == "log_sum_exp"};
}

c10::IValue extra_argument(const c10::FunctionSchema& schema, const c10::Argument& argument,
                           const Problem& problem) {
  const Params& params = problem.params;
  const std::string& name = argument.name();
  if (name == "softcap" && problem.softcap > 0) {
    return problem.softcap;
  }
  if (name == "sinks" && argument.type()->str() == "Tensor?") {
    return problem.sinks.defined() ? c10::IValue(problem.sinks) : c10::IValue();
  }
  if (!params.contains(name) && argument.default_value()) {
    return *argument.default_value();
  }
  return read_parameter(schema.name(), argument_of(argument), params);
}

/// For an operator whose second result is the log-sum-exp, which goes into `sums`.
Attend with_log_sum_exp(const c10::OperatorHandle& handle, const torch::jit::Stack& arguments,
                        const at::Tensor& sums) {
  return [=](const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    torch::jit::Stack stack = arguments;
    stack[0] = q;
    stack[1] = k;
    stack[2] = v;
    handle.callBoxed(stack);
    const at::Tensor& given = stack.at(1).toTensor();
    if (!given.defined() || given.sizes() != sums.sizes()) {
      throw Error(handle.schema().name() + " must give its log-sum-exp as [batch, heads, q]");
    }
    write_log_sum_exp(sums, given);
    return stack[0].toTensor();
  };
}

Attend plan_operator(const c10::OperatorHandle& handle, const Problem& bhsd) {
  const SdpaMask given = sdpa_mask(bhsd, mask_on_device(bhsd));
  torch::jit::Stack arguments{
      {}, {}, {}, given.mask, 0.0, given.is_causal, bhsd.scale, bhsd.heads != bhsd.kv_heads};
  const c10::FunctionSchema& schema = handle.schema();
  for (std::size_t i = kSdpaTypes.size(); i < schema.arguments().size(); ++i) {
    arguments.push_back(extra_argument(schema, schema.arguments()[i], bhsd));
  }
  if (bhsd.log_sum_exp.defined()) {
    return declining(with_log_sum_exp(handle, arguments, bhsd.log_sum_exp));
  }
  return declining(
      [handle, arguments](const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
        return call_boxed(handle, arguments, q, k, v);
      });
}

}  // namespace

at::Tensor call_boxed(const c10::OperatorHandle& handle, std::vector<c10::IValue> arguments,
                      const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
  arguments[0] = q;
  arguments[1] = k;
  arguments[2] = v;
  handle.callBoxed(arguments);
  const c10::IValue& result = arguments.at(0);
  return result.isTensorList() ? result.toTensorList().get(0) : result.toTensor();
}

bool has_sdpa_signature(const Kernel& kernel) { return facts_of(kernel).sdpa_signature; }

std::optional<Kernel> find_loaded_kernel(const std::string& name) {
  const std::size_t dot = name.find('.');
  const auto handle = c10::Dispatcher::singleton().findSchema(
      {name.substr(0, dot), dot == std::string::npos ? "" : name.substr(dot + 1)});
  if (!handle) {
    return std::nullopt;
  }
  if (!has_sdpa_schema(handle->schema())) {
    return own_schema_kernel(name, *handle);
  }
  const auto planner = [found = *handle](const Problem& bhsd) {
    return plan_operator(found, bhsd);
  };
  return Kernel{name,
                with_facts(planner, {.sdpa_signature = true}),
                {Layout::bhsd},
                features_in(handle->schema())};
}

}  // namespace detail

Kernel sdpa_kernel(std::string name, SdpaFunction function) {
  const auto planner = [function = std::move(function)](const Problem& bhsd) {
    const detail::SdpaMask given = detail::sdpa_mask(bhsd, detail::mask_on_device(bhsd));
    return detail::declining(
        [function, given, scale = bhsd.scale, grouped = bhsd.heads != bhsd.kv_heads](
            const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
          return function(q, k, v, given.mask, 0, given.is_causal, scale, grouped);
        });
  };
  return {std::move(name), detail::with_facts(planner, {.sdpa_signature = true})};
}

}  // namespace torchlap::attention
