#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "torchlap/core/params.hpp"

#include "torchlap/export.hpp"

namespace torchlap::attention {

/// How the tensors are laid out. The output is laid out as the query is.
enum class Layout : std::uint8_t {
  bhsd,    ///< [batch, heads, length, dim]
  bshd,    ///< [batch, length, heads, dim]
  varlen,  ///< [tokens, heads, dim], one sequence after another
  paged,   ///< The query as in varlen; keys and values [blocks, block_size, kv_heads, dim]
};

/// Which key the first and the last query line up with. They differ when the lengths do.
enum class Causal : std::uint8_t {
  none,
  top_left,      ///< Query i sees keys 0 to i, as in `scaled_dot_product_attention`.
  bottom_right,  ///< The last query sees every key, as in decoding against a cache.
};

/// All about an attention call but the values of its query, key and value.
/// A query that can see no key gives zeros.
struct Problem {
  Layout layout = Layout::bhsd;
  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kFloat;
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  /// Divides `heads`.
  std::int64_t kv_heads = 1;
  /// The longest, where sequences differ.
  std::int64_t q_length = 0;
  std::int64_t kv_length = 0;
  std::int64_t head_dim = 0;
  /// The head size of the values and the output, where it is not `head_dim`.
  std::optional<std::int64_t> value_dim{};
  Causal causal = Causal::none;
  /// Above 0, a causal query sees only this many keys, its own included.
  std::int64_t window = 0;
  /// By default 1 / sqrt(head_dim).
  std::optional<double> scale{};

  /// Dense layouts: bool (true attends) or additive, with four dimensions that broadcast to
  /// [batch, heads, q_length, kv_length]. It applies together with `causal`. It may be on the CPU
  /// whatever `device` is, which spares a kernel that packs a wait for the device.
  at::Tensor mask{};
  /// Dense layouts: bool [batch, q_length]. Rows marked false are padding, whose output may be any
  /// finite value.
  at::Tensor query_mask{};

  /// Varlen and paged: `batch + 1` running totals of the sequences' lengths, from 0.
  std::vector<std::int64_t> q_offsets{};
  std::vector<std::int64_t> kv_offsets{};
  /// Paged: int32 [batch, most blocks], each sequence's blocks in order. It may be on the CPU.
  at::Tensor block_table{};
  std::int64_t block_size = 0;

  /// The backend's parameters, such as a tile size.
  Params params{};

  // Only a kernel whose `features` has one of the following is given it.

  /// Above 0, a scaled score s becomes softcap * tanh(s / softcap), before the mask is added.
  double softcap = 0;
  /// fp32 [heads] on the device: one more score in each softmax, which has no value.
  at::Tensor sinks{};
  /// If defined, each call writes into it the natural logarithm of each softmax's denominator, sink
  /// included: -inf where that is empty. It is fp32 on the device, shaped as the output without its
  /// last dimension, and may be a view.
  at::Tensor log_sum_exp{};
};

/// Floating-point operations of the query-key pairs that are really attended: padding and what a
/// mask, causality or a window hides do not count. Throws InputError as `plan` does.
TORCHLAP_API double flops(const Problem& problem);

}  // namespace torchlap::attention
