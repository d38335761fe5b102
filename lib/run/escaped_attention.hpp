#pragma once

#include <functional>
#include <string>

#include "run/bound_cell.hpp"

namespace torchlap::detail {

/// Signs that a run computes attention which the chosen kernel does not get.
struct EscapedAttention {
  /// The first sign, in words. Empty if there is none.
  std::string where{};
  /// Whether attention was called on a thread that had no kernel.
  bool on_other_threads = false;
};

/// Calls `run`, which runs the cell once under a Scope, and watches the operators of every thread.
EscapedAttention find_escaped_attention(const BoundCell& cell, const std::function<void()>& run);

/// Takes from `result` what holds only if the kernel gets all attention, and says why.
void report_escaped_attention(const BoundCell& cell, const EscapedAttention& escaped,
                              CellResult& result);

/// Calls `run`, and gives whether it entered code from torch.compile while a kernel other than
/// `native` was chosen. If that code has attention, the choice's `passed_over` says so.
bool runs_compiled_code(const std::function<void()>& run);

}  // namespace torchlap::detail
