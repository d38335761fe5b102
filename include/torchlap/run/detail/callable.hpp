#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <ranges>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "torchlap/run/pipeline.hpp"

#include "torchlap/export.hpp"

namespace c10 {
struct IValue;
}

// Turns a lambda, and whatever it returns, into a Pipeline with named outputs.
namespace torchlap::detail {

using RunFunction = std::function<Outputs(const Workload&, Lap&)>;
TORCHLAP_API std::shared_ptr<Pipeline> pipeline_from(RunFunction run);

TORCHLAP_API at::Tensor text_tensor(std::string_view text);
TORCHLAP_API at::Tensor numbers_tensor(const std::vector<std::int64_t>& numbers);
TORCHLAP_API at::Tensor numbers_tensor(const std::vector<double>& numbers);
TORCHLAP_API void add_script_value(Outputs& outputs, const std::string& name,
                                   const c10::IValue& value);

template <class T>
using Widened = std::conditional_t<std::integral<T>, std::int64_t, double>;

template <class T>
void add_output(Outputs& outputs, const std::string& name, const T& value) {
  if constexpr (std::same_as<T, at::Tensor>) {
    outputs.emplace(name, value);
  } else if constexpr (std::same_as<T, c10::IValue>) {
    add_script_value(outputs, name, value);
  } else if constexpr (std::convertible_to<T, std::string_view>) {
    outputs.emplace(name, text_tensor(value));
  } else if constexpr (std::is_arithmetic_v<T>) {
    outputs.emplace(name, numbers_tensor(std::vector{static_cast<Widened<T>>(value)}));
  } else if constexpr (std::ranges::range<T>) {
    using Element = std::ranges::range_value_t<T>;
    if constexpr (std::is_arithmetic_v<Element>) {
      outputs.emplace(name,
                      numbers_tensor(std::vector<Widened<Element>>(value.begin(), value.end())));
    } else {
      int index = 0;
      for (const auto& element : value) {
        add_output(outputs, name + "." + std::to_string(index++), element);
      }
    }
  } else {
    static_assert(
        requires { typename std::tuple_size<T>::type; },
        "a pipeline returns void, Outputs, a tensor, IValue, number or string, or a range or tuple "
        "of these");
    int index = 0;
    std::apply(
        [&](const auto&... element) {
          (add_output(outputs, name + "." + std::to_string(index++), element), ...);
        },
        value);
  }
}

template <class Function>
concept PipelineFunction =
    std::invocable<Function&, const Workload&, Lap&> || std::invocable<Function&, const Workload&>;

template <PipelineFunction Function>
RunFunction run_function(Function function) {
  return [function = std::move(function)](const Workload& workload, Lap& lap) mutable {
    const auto call = [&] {
      if constexpr (std::invocable<Function&, const Workload&, Lap&>) {
        return function(workload, lap);
      } else {
        return function(workload);
      }
    };
    Outputs outputs;
    if constexpr (std::is_void_v<decltype(call())>) {
      call();
    } else if constexpr (std::same_as<decltype(call()), Outputs>) {
      outputs = call();
    } else {
      add_output(outputs, "output", call());
    }
    return outputs;
  };
}

}  // namespace torchlap::detail
