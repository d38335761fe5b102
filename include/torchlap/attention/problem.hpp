#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "torchlap/core/params.hpp"

#include "torchlap/export.hpp"

/// Attention kernels: describing a call, choosing the kernel that runs it, and testing that kernel.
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
  none,          ///< Every query sees every key.
  top_left,      ///< Query i sees keys 0 to i, as in `scaled_dot_product_attention`.
  bottom_right,  ///< The last query sees every key, as in decoding against a cache.
};

/// All about an attention call but the values of its query, key and value.
/// A query that can see no key gives zeros.
struct Problem {
  /// Of the query, key, value and output.
  Layout layout = Layout::bhsd;
  /// Where the query, key and value are.
  at::Device device = at::kCPU;
  /// Of the query, key, value and output.
  at::ScalarType dtype = at::kFloat;
  /// The number of sequences, in every layout.
  std::int64_t batch = 1;
  /// Of the query and the output.
  std::int64_t heads = 1;
  /// Of the keys and values. It divides `heads`.
  std::int64_t kv_heads = 1;
  /// Queries in a sequence: the most, where sequences differ.
  std::int64_t q_length = 0;
  /// Keys in a sequence: the most, where sequences differ.
  std::int64_t kv_length = 0;
  /// The head size of the query and the keys.
  std::int64_t head_dim = 0;
  /// The head size of the values and the output, where it is not `head_dim`.
  std::optional<std::int64_t> value_dim{};
  /// Whether a query sees only the keys up to its own position, and where that is.
  Causal causal = Causal::none;
  /// Above 0, a causal query sees only this many keys, its own included.
  std::int64_t window = 0;
  /// Multiplies each product of a query and a key. By default 1 / sqrt(head_dim).
  std::optional<double> scale{};

  /// Dense layouts: bool (true attends) or additive, with four dimensions that broadcast to
  /// [batch, heads, q_length, kv_length]. It applies together with `causal`. It may be on the CPU
  /// whatever `device` is, which spares a kernel that packs a wait for the device.
  at::Tensor mask{};
  /// Dense layouts: bool [batch, q_length]. Rows marked false are padding, whose output may be any
  /// finite value.
  at::Tensor query_mask{};

  /// Varlen and paged: `batch + 1` running totals of the sequences' query lengths, from 0.
  std::vector<std::int64_t> q_offsets{};
  /// As `q_offsets`, of the lengths of their keys.
  std::vector<std::int64_t> kv_offsets{};
  /// Paged: int32 [batch, most blocks], each sequence's blocks in order. It may be on the CPU.
  at::Tensor block_table{};
  /// Paged: the tokens in one block.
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
  /// Makes the window two-sided: a query also sees this many keys past its own position, which
  /// `causal` then only sets.
  std::optional<std::int64_t> ahead{};

  /// Not API. A function is told even of causality and a window that hide no key, and gets the
  /// block table as it lies.
  bool is_literal = false;
  /// Not API: the stride of the offsets and lengths that a function gets as tensors.
  std::int64_t index_stride = 1;
};

/// Floating-point operations of the query-key pairs that are really attended: padding and what a
/// mask, causality or a window hides do not count. Throws InputError as `plan` does.
TORCHLAP_API double flops(const Problem& problem);

}  // namespace torchlap::attention
