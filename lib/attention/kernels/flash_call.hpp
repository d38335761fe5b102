#pragma once

#include "attention/shapes.hpp"

namespace torchlap::attention::detail {

/// The arguments that libtorch's FlashAttention and the Hub's builds have in common.
struct FlashCall {
  /// Varlen: int32 on the device.
  std::optional<at::Tensor> q_offsets;
  std::optional<at::Tensor> kv_offsets;
  std::int64_t q_length = 0;
  std::int64_t kv_length = 0;
  /// Aligned bottom-right.
  bool causal = false;
  /// How many keys before its own a query sees.
  std::optional<std::int64_t> window_left;
  double scale = 1;
};

/// Binds the arguments. The result takes [batch, length, heads, dim], or [tokens, heads, dim] where
/// the call has offsets.
using FlashOperator = std::function<Attend(const FlashCall&)>;

/// Plans a BHSD or varlen problem. Throws Unsupported for what FlashAttention cannot do.
Attend plan_flash_call(const Problem& problem, const FlashOperator& flash);

}  // namespace torchlap::attention::detail
