#include "attention/multi_head.hpp"

#include <ATen/ATen.h>

#include <limits>

#include "torchlap/core/error.hpp"

namespace torchlap::attention {
namespace {

at::Tensor with_linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) {
  return at::linear(input, weight, bias.defined() ? std::optional(bias) : std::nullopt);
}

/// The query, the key and the value, each [batch, heads, length, dim].
std::vector<at::Tensor> projected_heads(const MultiHeadWeights& weights,
                                        const std::vector<at::Tensor>& inputs) {
  std::vector<at::Tensor> parts(3);
  const bool is_joined = weights.in_weight.defined();
  if (is_joined && inputs[0].is_same(inputs[1]) && inputs[0].is_same(inputs[2])) {
    parts = with_linear(inputs[0], weights.in_weight, weights.in_bias).chunk(3, -1);
  } else {
    const std::vector<at::Tensor> matrices =
        is_joined ? weights.in_weight.chunk(3)
                  : std::vector<at::Tensor>{weights.q_weight, weights.k_weight, weights.v_weight};
    const std::vector<at::Tensor> biases =
        weights.in_bias.defined() ? weights.in_bias.chunk(3) : std::vector<at::Tensor>(3);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      parts[i] = with_linear(inputs[i], matrices[i], biases[i]);
    }
  }
  for (at::Tensor& part : parts) {
    part = part.unflatten(2, {weights.heads, -1});
    part = weights.batch_first ? part.transpose(1, 2) : part.permute({1, 2, 0, 3});
  }
  return parts;
}

/// Keys or values, followed by the learned one and the zero one that the module adds.
at::Tensor with_added_keys(at::Tensor heads, const at::Tensor& learned, bool adds_zero) {
  if (learned.defined()) {
    const at::Tensor one = learned.to(heads.scalar_type()).view({1, heads.size(1), 1, -1});
    heads = at::cat({heads, one.expand({heads.size(0), -1, -1, -1})}, 2);
  }
  return adds_zero ? at::constant_pad_nd(heads, {0, 0, 0, 1}) : heads;
}

}  // namespace

at::Tensor detail::attend_with_weights(const MultiHeadWeights& weights, const at::Tensor& query,
                                       const at::Tensor& key, const at::Tensor& value,
                                       at::Tensor mask) {
  const std::vector<at::Tensor> heads = projected_heads(weights, {query, key, value});
  const at::Tensor k = with_added_keys(heads[1], weights.bias_k, weights.add_zero_attn);
  const at::Tensor v = with_added_keys(heads[2], weights.bias_v, weights.add_zero_attn);
  if (const std::int64_t added = k.size(2) - heads[1].size(2); added > 0 && mask.defined()) {
    mask = at::constant_pad_nd(mask, {0, added}, mask.is_floating_point() ? 0 : 1);
  }
  const at::Tensor output = at::scaled_dot_product_attention(
      heads[0], k, v, mask.defined() ? std::optional(mask) : std::nullopt, weights.dropout);
  const at::Tensor tokens =
      weights.batch_first ? output.transpose(1, 2) : output.permute({2, 0, 1, 3});
  return with_linear(tokens.flatten(2), weights.out_weight, weights.out_bias);
}

at::Tensor multi_head_attention(const MultiHeadWeights& weights, const at::Tensor& query,
                                const at::Tensor& key, const at::Tensor& value,
                                const at::Tensor& key_padding_mask, const at::Tensor& attn_mask) {
  if (query.dim() != 3 || key.dim() != 3 || value.dim() != 3) {
    throw InputError("multi_head_attention: the query, key and value need three dimensions");
  }
  if (attn_mask.defined() && attn_mask.dim() != 2) {
    throw InputError("multi_head_attention: attn_mask must be [queries, keys]");
  }
  at::Tensor mask = attn_mask.defined() ? attn_mask.to(query.scalar_type()) : attn_mask;
  if (key_padding_mask.defined()) {
    if (key_padding_mask.dim() != 2 || key_padding_mask.scalar_type() != at::kBool) {
      throw InputError("multi_head_attention: key_padding_mask must be bool [batch, keys]");
    }
    const at::Tensor hidden = key_padding_mask.unsqueeze(1).unsqueeze(1);
    mask = mask.defined() ? mask.masked_fill(hidden, -std::numeric_limits<double>::infinity())
                          : hidden.logical_not();
  }
  return detail::attend_with_weights(weights, query, key, value, std::move(mask));
}

}  // namespace torchlap::attention
