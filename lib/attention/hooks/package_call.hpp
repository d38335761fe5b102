#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <span>

#include "attention/hooks/package_source.hpp"

namespace torchlap::attention::detail {

/// libtorch's fused attention operators. Each lays out its results in its own way.
enum class FusedOperator : std::uint8_t { cpu_flash, flash, efficient, cudnn };

/// A package's call of one of them. The tensors are [batch, heads, length, dim].
struct PackageCall {
  FusedOperator op;
  LogSumExpUse log_sum_exp;
  AtenTensorHandle query;
  AtenTensorHandle key;
  AtenTensorHandle value;
  /// Null without one, as is `scale`.
  const AtenTensorHandle* mask;
  double dropout;
  bool is_causal;
  bool wants_debug_mask;
  const double* scale;
  /// Where the output, the log-sum-exp and the other tensors go. Null for one that is not wanted.
  std::span<AtenTensorHandle* const> results;
};

/// libtorch's function on a query, a key and a value, with the call's other arguments.
using OwnCall =
    c10::function_ref<AOTITorchError(AtenTensorHandle, AtenTensorHandle, AtenTensorHandle)>;

/// Runs the call on this thread's kernel, or as `own` outside a Scope and for `native`. Throws what
/// the kernel throws, as the package itself does on an error code.
AOTITorchError take_package_call(const PackageCall& call, OwnCall own);

}  // namespace torchlap::attention::detail
