#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <c10/util/FunctionRef.h>
#include <optional>
#include "torchlap/core/error.hpp"
#include "torchlap/export.hpp"

namespace torchlap {
namespace detail {

/// One tensor that a layer takes or gives, named by its keyword or its position.
struct LayerValue {
  std::string name;
  at::Tensor tensor;
};
using LayerValues = std::vector<LayerValue>;
using Tensors = std::vector<at::Tensor>;

/// Is told of the layers that one thread calls, and may put other tensors in the place of theirs.
class LayerWatcher {
 public:
  virtual ~LayerWatcher() = default;
  /// Unless `name` is a whole path, it is joined to that of the enclosing layer.
  virtual void enter(std::string_view name, bool is_whole_path, LayerValues& inputs) = 0;
  /// A layer that threw has no outputs.
  virtual void leave(LayerValues& outputs) = 0;
  /// Whether it only times the layers, and so need not be given their tensors.
  virtual bool only_times() const { return false; }
  /// Says that the time until the next layer, or `resume`, is spent on watching and not on the
  /// model.
  virtual void skip() {}
  virtual void resume() {}
};

/// Null unless a check or a breakdown wants the layer that this thread is about to call.
TORCHLAP_API LayerWatcher* layer_watcher() noexcept;

/// Whether this thread has a watcher, or a backend that swaps layers.
TORCHLAP_API bool follows_layers() noexcept;
/// Gives the results of a swap that took the layer's call, or else calls `original`.
TORCHLAP_API std::optional<Tensors> run_layer(std::string_view name,
                                              c10::function_ref<Tensors()> inputs,
                                              c10::function_ref<void()> original);
/// Throws Error unless a layer that gives `wanted` tensors can give these.
TORCHLAP_API void require_results(std::string_view name, const Tensors& given, std::size_t wanted);

/// Gives `visit` each tensor in `value`: itself, or those of a tuple, pair, array or vector.
template <class Value, class Visit>
void for_each_tensor(Value& value, const Visit& visit) {
  if constexpr (std::is_same_v<Value, at::Tensor>) {
    visit(value);
  } else if constexpr (std::is_same_v<Value, Tensors>) {
    for (at::Tensor& tensor : value) {
      visit(tensor);
    }
  } else if constexpr (requires { sizeof(std::tuple_size<Value>); }) {
    std::apply([&](auto&... parts) { (for_each_tensor(parts, visit), ...); }, value);
  }
}

/// Has `watch` see the tensors in `value`, and takes over those that it leaves in their place.
template <class Value, class Watch>
void watch_tensors(Value& value, const Watch& watch) {
  LayerValues values;
  for_each_tensor(value, [&](const at::Tensor& tensor) {
    values.push_back({std::to_string(values.size()), tensor});
  });
  watch(values);
  std::size_t next = 0;
  for_each_tensor(value, [&](at::Tensor& tensor) { tensor = values[next++].tensor; });
}

/// A tensor is held by value, so that a watcher can replace it, unless the layer may assign to it.
template <class Argument>
using HeldArgument = std::conditional_t<std::is_same_v<std::remove_cvref_t<Argument>, at::Tensor> &&
                                            !std::is_same_v<Argument, at::Tensor&>,
                                        at::Tensor, Argument&&>;

template <class Function, class... Arguments>
auto watched_layer(LayerWatcher& watcher, std::string_view name, Function&& function,
                   Arguments&&... arguments) {
  std::tuple<HeldArgument<Arguments>...> held(std::forward<Arguments>(arguments)...);
  watch_tensors(held, [&](LayerValues& inputs) { watcher.enter(name, false, inputs); });
  LayerValues none;
  const auto call = [&] {
    try {
      return std::apply(std::forward<Function>(function), std::move(held));
    } catch (...) {
      watcher.leave(none);
      throw;
    }
  };
  if constexpr (std::is_void_v<decltype(call())>) {
    call();
    watcher.leave(none);
  } else {
    auto result = call();
    watch_tensors(result, [&](LayerValues& outputs) { watcher.leave(outputs); });
    return result;
  }
}

/// A layer's result, made of the tensors that a swap gave.
template <class Result>
Result result_of_swap(std::string_view name, Tensors tensors) {
  if constexpr (std::is_same_v<Result, Tensors>) {
    return tensors;
  } else if constexpr (std::is_same_v<Result, at::Tensor> ||
                       (std::is_default_constructible_v<Result> &&
                        requires { sizeof(std::tuple_size<Result>); })) {
    Result result;
    std::size_t count = 0;
    for_each_tensor(result, [&](const at::Tensor& /*tensor*/) { ++count; });
    require_results(name, tensors, count);
    count = 0;
    for_each_tensor(result, [&](at::Tensor& tensor) { tensor = std::move(tensors[count++]); });
    return result;
  } else {
    throw Error("the layer " + std::string(name) + " gives no tensors, so it cannot be swapped");
  }
}

template <class Function, class... Arguments>
auto swappable_layer(std::string_view name, Function&& function, Arguments&&... arguments) {
  using Result = std::decay_t<std::invoke_result_t<Function, Arguments...>>;
  const auto inputs = [&] {
    Tensors tensors;
    [[maybe_unused]] const auto add = [&]<class Argument>(const Argument& argument) {
      if constexpr (std::is_same_v<Argument, at::Tensor>) {
        tensors.push_back(argument);
      } else if constexpr (std::is_same_v<Argument, Tensors>) {
        tensors.insert(tensors.end(), argument.begin(), argument.end());
      }
    };
    (add(arguments), ...);
    return tensors;
  };
  const auto call = [&] {
    return std::invoke(std::forward<Function>(function), std::forward<Arguments>(arguments)...);
  };
  if constexpr (std::is_void_v<Result>) {
    run_layer(name, inputs, call);
  } else {
    std::optional<Result> own;
    std::optional<Tensors> swapped = run_layer(name, inputs, [&] { own.emplace(call()); });
    return swapped ? result_of_swap<Result>(name, std::move(*swapped)) : std::move(own).value();
  }
}

template <class Function, class... Arguments>
auto followed_layer(std::string_view name, Function&& function, Arguments&&... arguments) {
  const auto call = [&]<class... Given>(Given&&... given) {
    return swappable_layer(name, std::forward<Function>(function), std::forward<Given>(given)...);
  };
  LayerWatcher* const watcher = layer_watcher();
  return watcher != nullptr
             ? watched_layer(*watcher, name, call, std::forward<Arguments>(arguments)...)
             : call(std::forward<Arguments>(arguments)...);
}

}  // namespace detail

/// Calls `function(arguments...)` as a layer, which a study can check, time and swap.
/// Layers nest, and their names join with dots. The check sees the tensors among the arguments and
/// in the result, also inside tuples, arrays and vectors. In a timed run this only adds one call.
template <class Function, class... Arguments>
auto layer(std::string_view name, Function&& function, Arguments&&... arguments) {
  if (detail::follows_layers()) [[unlikely]] {
    return detail::followed_layer(name, std::forward<Function>(function),
                                  std::forward<Arguments>(arguments)...);
  }
  return std::invoke(std::forward<Function>(function), std::forward<Arguments>(arguments)...);
}

}  // namespace torchlap
