#pragma once

#include <ATen/core/stack.h>

#include <functional>
#include <optional>
#include <string>

#include "torchlap/core/params.hpp"

namespace torchlap::detail {

/// An operator's arguments, and after the call its results.
using Stack = torch::jit::Stack;

/// A kernel that is ready for arguments of one shape.
struct PlannedOperator {
  std::function<void(Stack&)> run;
  /// The implementation that libtorch runs, where that is known.
  std::string kernel{};
};

/// What a backend runs in place of an operator.
struct Replacement {
  /// As in "aten::convolution".
  std::string target;
  std::string name;
  /// From the target's arguments and the cell's parameters. Throws Unsupported to decline.
  std::function<PlannedOperator(const Stack&, const Params&)> plan;
  bool is_builtin = false;
  /// The names of the parameters that `plan` takes as arguments.
  std::vector<std::string> parameters{};
};

/// The operator `name` as a replacement for `target`. It must take the target's arguments and give
/// its results, and gets any further arguments from parameters of their names. Nothing if there is
/// no such operator.
std::optional<Replacement> operator_replacement(const std::string& target, const std::string& name);

}  // namespace torchlap::detail
