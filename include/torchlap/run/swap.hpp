#pragma once

#include <c10/util/Metaprogramming.h>

#include <string>
#include <tuple>
#include <utility>

#include "torchlap/attention/conformance.hpp"
#include "torchlap/calls/replacement.hpp"
#include "torchlap/run/backend.hpp"

#include "torchlap/export.hpp"

namespace torchlap {
namespace detail {

/// A backend that is nothing but the replacement, and bears its name.
TORCHLAP_API Backend backend_of(Replacement replacement);

/// A backend whose kernel takes the first `taken` arguments of the operator, or all the tensors of
/// the layer. Throws InputError.
TORCHLAP_API Backend swap_backend(Replacement::Kind kind, const std::string& target,
                                  std::string name, std::size_t taken,
                                  std::function<void(Stack&)> run);

/// Text that is the same wherever this thread's kernels and their parameters are, and whether one
/// of them is for attention. The text is empty if libtorch's own are in force.
TORCHLAP_API std::pair<std::string, bool> kernels_in_force();

template <class Argument>
auto argument_as(const c10::IValue& value) {
  if constexpr (std::is_same_v<Argument, at::IntArrayRef>) {
    return value.toIntVector();
  } else if constexpr (std::is_same_v<Argument, std::optional<at::Tensor>>) {
    return value.isTensor() && value.toTensor().defined() ? Argument(value.toTensor()) : Argument();
  } else {
    return value.to<Argument>();
  }
}

template <class Function, class... Arguments>
Backend swap_function(Replacement::Kind kind, const std::string& target, std::string name,
                      Function function, c10::guts::typelist::typelist<Arguments...>* /*types*/) {
  return swap_backend(
      kind, target, std::move(name), sizeof...(Arguments), [function](Stack& stack) {
        auto result = [&]<std::size_t... Places>(std::index_sequence<Places...>) {
          return function(argument_as<std::decay_t<Arguments>>(stack[Places])...);
        }(std::index_sequence_for<Arguments...>());
        stack.clear();
        if constexpr (requires { sizeof(std::tuple_size<decltype(result)>); }) {
          std::apply([&](auto&... parts) { (stack.emplace_back(std::move(parts)), ...); }, result);
        } else {
          stack.emplace_back(std::move(result));
        }
      });
}

template <class Function>
using ArgumentsOf = typename c10::guts::infer_function_traits_t<Function>::parameter_types*;

}  // namespace detail

/// A backend under which `function` runs in place of an operator such as "aten::gelu", on the
/// study's thread. It takes the operator's first arguments, and is given only calls whose others
/// have their defaults. It declines a call by throwing Unsupported, and the original then runs.
/// Throws InputError if there is no such operator.
template <class Function>
Backend swap_operator(const std::string& target, Function function, std::string name) {
  return detail::swap_function(detail::Replacement::Kind::of_operator, target, std::move(name),
                               std::move(function), detail::ArgumentsOf<Function>());
}

/// The same for each `torchlap::layer` whose path is, or ends in, a pattern such as
/// "layers.*.mlp.act_fn". `function` takes the tensors among the layer's arguments, and gives those
/// of its result.
template <class Function>
Backend swap_layer(const std::string& pattern, Function function, std::string name) {
  return detail::swap_function(detail::Replacement::Kind::of_layer, pattern, std::move(name),
                               std::move(function), detail::ArgumentsOf<Function>());
}

/// Tests an attention kernel as `attention::check_conformance` does, with the backend's parameters.
/// A swap is instead tested on the saved calls in `options.cases`, and on each of those with other
/// batch sizes, strides and values. Throws InputError for any other backend.
TORCHLAP_API attention::Conformance conform(const Backend& backend,
                                            attention::ConformanceOptions options = {});

}  // namespace torchlap
