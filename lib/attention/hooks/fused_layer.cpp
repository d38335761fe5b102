#include "attention/hooks/fused_layer.hpp"

#include <ATen/ATen.h>
#include <ATen/ops/_native_multi_head_attention_ops.h>
#include <torch/library.h>
#include <torch/version.h>

#include "attention/choice.hpp"
#include "attention/hooks/known_libtorch.hpp"
#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"
#include "attention/multi_head.hpp"

namespace torchlap::attention::detail {
namespace {

/// The operator hides a key wherever its mask is not zero, whatever the dtype.
at::Tensor fused_layer_mask(const at::Tensor& mask, std::optional<std::int64_t> mask_type) {
  if (!mask.defined()) {
    return mask;
  }
  const bool is_key_padding = mask.dim() == 2 && mask_type == 1;  // [batch, keys]
  return compact_mask(is_key_padding ? mask.unsqueeze(1).unsqueeze(1) : mask).logical_not();
}

/// TransformerEncoder turns a padded batch into a nested tensor.
at::Tensor attend_nested(const MultiHeadWeights& weights, const at::Tensor& tokens) {
  const at::Tensor sizes = tokens._nested_tensor_size();  // [batch, 2], on the CPU
  const at::Tensor padded = tokens.to_padded_tensor(0);
  const at::Tensor is_token =
      at::arange(padded.size(1), at::kLong).lt(sizes.narrow(1, 0, 1)).to(padded.device());
  const at::Tensor output =
      attend_with_weights(weights, padded, padded, padded, is_token.unsqueeze(1).unsqueeze(1));
  return at::_nested_from_padded(output, sizes);
}

std::tuple<at::Tensor, at::Tensor> hooked_fused_layer(
    c10::DispatchKeySet keys, const at::Tensor& query, const at::Tensor& key,
    const at::Tensor& value, std::int64_t embed_dim, std::int64_t heads,
    const at::Tensor& in_weight, const at::Tensor& in_bias, const at::Tensor& out_weight,
    const at::Tensor& out_bias, const std::optional<at::Tensor>& mask, bool need_weights,
    bool average_weights, std::optional<std::int64_t> mask_type) {
  const auto original = [&] {
    constexpr c10::DispatchKeySet kBelowHook(c10::DispatchKeySet::FULL_AFTER,
                                             c10::DispatchKey::BackendSelect);
    return at::_ops::_native_multi_head_attention::redispatch(
        keys & kBelowHook, query, key, value, embed_dim, heads, in_weight, in_bias, out_weight,
        out_bias, mask, need_weights, average_weights, mask_type);
  };
  const Selection choice = current_selection();
  if (!choice || choice->is_native || query.dim() != 3 || query.numel() == 0) {
    return original();
  }
  if (!is_known_libtorch()) {
    choice->passed_over =
        "libtorch's fused MultiheadAttention is not hooked on libtorch " TORCH_VERSION
        ", which is newer than this torchlap";
    return original();
  }
  if (need_weights) {
    choice->passed_over =
        "MultiheadAttention is asked for its attention weights, which no kernel gives: call it "
        "with need_weights=False";
    return original();
  }
  if (query.is_nested() && (mask || !query.is_same(key) || !query.is_same(value))) {
    choice->passed_over = "of nested tensors, only self-attention with no mask is hooked";
    return original();
  }
  choice->replaced_fused_layer = true;
  const MultiHeadWeights weights{.heads = heads,
                                 .batch_first = true,
                                 .in_weight = in_weight,
                                 .in_bias = in_bias,
                                 .out_weight = out_weight,
                                 .out_bias = out_bias};
  if (query.is_nested()) {
    return {attend_nested(weights, query), at::Tensor()};
  }
  return {attend_with_weights(weights, query, key, value,
                              fused_layer_mask(mask.value_or(at::Tensor()), mask_type)),
          at::Tensor()};
}

}  // namespace

void hook_fused_layer(torch::Library& aten) {
  // Every call passes this key, on any device and in any mode, and libtorch has no kernel there.
  aten.impl("_native_multi_head_attention",
            torch::dispatch(c10::DispatchKey::BackendSelect, TORCH_FN(hooked_fused_layer)));
}

}  // namespace torchlap::attention::detail
