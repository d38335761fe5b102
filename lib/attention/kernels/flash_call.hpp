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
  /// Paged: int32 on the device, [batch, most blocks] and [batch].
  std::optional<at::Tensor> block_table;
  std::optional<at::Tensor> kv_lengths;
};

/// Those of a problem, with its offsets and block table uploaded. It reads neither its mask nor its
/// alignment.
FlashCall flash_call_of(const Problem& problem);

/// FlashAttention 2 takes only blocks of a multiple of this many tokens.
inline constexpr std::int64_t kFlash2BlockSize = 256;

struct FlashOperator {
  /// Binds the arguments. The result takes [batch, length, heads, dim], or [tokens, heads, dim]
  /// where the call has offsets; with a block table, keys and values are [blocks, size, heads,
  /// dim].
  std::function<Attend(const FlashCall&)> bind;
  /// It takes a table of blocks whose size is a multiple of this.
  std::optional<std::int64_t> block_multiple;
};

/// Plans a BHSD, varlen or paged problem, gathering blocks that the operator does not take. Throws
/// Unsupported for what FlashAttention cannot do.
Attend plan_flash_call(const Problem& problem, const FlashOperator& flash);

}  // namespace torchlap::attention::detail
