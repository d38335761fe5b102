#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap {
namespace detail {

/// One tensor that a layer takes or gives, named by its keyword or its position.
struct LayerValue {
  std::string name;
  at::Tensor tensor;
};
using LayerValues = std::vector<LayerValue>;

/// Is told of the layers that one thread calls, and may put other tensors in the place of theirs.
class LayerWatcher {
 public:
  virtual ~LayerWatcher() = default;
  /// Unless `name` is a whole path, it is joined to that of the enclosing layer.
  virtual void enter(std::string_view name, bool is_whole_path, LayerValues& inputs) = 0;
  /// A layer that threw has no outputs.
  virtual void leave(LayerValues& outputs) = 0;
};

/// Null unless a check wants the layer that this thread is about to call.
TORCHLAP_API LayerWatcher* layer_watcher() noexcept;

/// Gives `visit` each tensor in `value`: itself, or those of a tuple, pair, array or vector.
template <class Value, class Visit>
void for_each_tensor(Value& value, const Visit& visit) {
  if constexpr (std::is_same_v<Value, at::Tensor>) {
    visit(value);
  } else if constexpr (std::is_same_v<Value, std::vector<at::Tensor>>) {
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

}  // namespace detail

/// Calls `function(arguments...)` as a layer, which a study can check against the baseline's.
/// Layers nest, and their names join with dots. The check sees the tensors among the arguments and
/// in the result, also inside tuples, arrays and vectors. Outside a check this only adds one call.
template <class Function, class... Arguments>
auto layer(std::string_view name, Function&& function, Arguments&&... arguments) {
  if (detail::LayerWatcher* watcher = detail::layer_watcher()) [[unlikely]] {
    return detail::watched_layer(*watcher, name, std::forward<Function>(function),
                                 std::forward<Arguments>(arguments)...);
  }
  return std::invoke(std::forward<Function>(function), std::forward<Arguments>(arguments)...);
}

}  // namespace torchlap
