#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchlap/attention/kernel.hpp"

#include "torchlap/export.hpp"

// A kernel from a function that is known only at run time, such as one of another language.
namespace torchlap::attention {

/// An argument or a result.
struct Argument {
  /// It decides what the argument is given.
  std::string name{};
  /// As a schema spells it: "Tensor", "float?", "int[]". If it is not declared, empty or "?".
  std::string type{};
  /// Missing if it has none.
  std::optional<c10::IValue> default_value{};

  /// Whether it takes None.
  bool is_optional() const { return type.ends_with('?'); }
  /// Whether a call must give it a value.
  bool is_required() const { return !default_value && !is_optional(); }
  /// The type without its "?".
  std::string_view plain_type() const {
    return std::string_view(type).substr(0, type.size() - (is_optional() ? 1 : 0));
  }
};

/// What a function takes and gives.
struct Signature {
  /// It becomes the kernel's.
  std::string name{};
  /// In the order of the call.
  std::vector<Argument> arguments{};
  /// One of the type "Tensor[]", or of none, stands for any number.
  std::vector<Argument> results{};
};

/// Calls a function with a value for each of its arguments, and gives its results one by one.
using Invoke = std::function<std::vector<c10::IValue>(std::vector<c10::IValue>)>;

/// A kernel that calls a function, with its arguments bound by their names as a loaded operator's
/// are. It reads `layout` and `align` from each problem's parameters, unless `parse_backend` has
/// fixed them. Throws InputError if the signature is not that of attention.
TORCHLAP_API Kernel bound_kernel(Signature signature, Invoke invoke);

}  // namespace torchlap::attention
