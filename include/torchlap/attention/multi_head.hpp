#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "torchlap/export.hpp"

namespace torchlap::attention {

/// What a `MultiheadAttention` module holds. A tensor that it lacks stays undefined.
struct MultiHeadWeights {
  std::int64_t heads = 1;
  /// Tensors are [batch, length, embedding], and not [length, batch, embedding].
  bool batch_first = false;
  /// [3 * embedding, embedding]. Without it, the next three.
  at::Tensor in_weight{};
  at::Tensor q_weight{};
  at::Tensor k_weight{};
  at::Tensor v_weight{};
  at::Tensor in_bias{};
  at::Tensor out_weight{};
  at::Tensor out_bias{};
  /// [1, 1, embedding]: one more key, and its value.
  at::Tensor bias_k{};
  at::Tensor bias_v{};
  bool add_zero_attn = false;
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
