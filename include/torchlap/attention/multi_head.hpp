#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "torchlap/export.hpp"

namespace torchlap::attention {

/// What a `MultiheadAttention` module holds. A tensor that it lacks stays undefined.
struct MultiHeadWeights {
  /// Divides the embedding size.
  std::int64_t heads = 1;
  /// Tensors are [batch, length, embedding], and not [length, batch, embedding].
  bool batch_first = false;
  /// The three input projections in one, [3 * embedding, embedding]. Without it, `q_weight`,
  /// `k_weight` and `v_weight` are used.
  at::Tensor in_weight{};
  /// Projects the query: [embedding, embedding].
  at::Tensor q_weight{};
  /// Projects the key: [embedding, the key's size].
  at::Tensor k_weight{};
  /// Projects the value: [embedding, the value's size].
  at::Tensor v_weight{};
  /// [3 * embedding], for the query, key and value, with either form of weights.
  at::Tensor in_bias{};
  /// Projects the joined heads: [embedding, embedding].
  at::Tensor out_weight{};
  /// [embedding], added after `out_weight`.
  at::Tensor out_bias{};
  /// [1, 1, embedding]: one more key, which follows the projected ones.
  at::Tensor bias_k{};
  /// [1, 1, embedding]: the value of `bias_k`.
  at::Tensor bias_v{};
  /// Appends a key and a value of zeros.
  bool add_zero_attn = false;
  /// The probability of dropping an attention weight. It always applies, so give 0 for inference.
  double dropout = 0;
};

/// The output of `torch::nn::MultiheadAttention`, through `at::scaled_dot_product_attention` and so
/// on this thread's kernel. `key_padding_mask` is bool [batch, keys], and true hides a key.
/// `attn_mask` is [queries, keys], and is added to the scores whatever its dtype, as that module
/// does. Throws InputError for a tensor of another form.
TORCHLAP_API at::Tensor multi_head_attention(const MultiHeadWeights& weights,
                                             const at::Tensor& query, const at::Tensor& key,
                                             const at::Tensor& value,
                                             const at::Tensor& key_padding_mask = {},
                                             const at::Tensor& attn_mask = {});

}  // namespace torchlap::attention
