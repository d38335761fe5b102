#pragma once

namespace torch {
class Library;
}

namespace torchlap::attention::detail {

/// Hooks `_native_multi_head_attention`: the fast path of Python's MultiheadAttention and
/// TransformerEncoderLayer, which computes attention without scaled_dot_product_attention.
void hook_fused_layer(torch::Library& aten);

}  // namespace torchlap::attention::detail
