#pragma once

#include "torchlap/attention/multi_head.hpp"

namespace torchlap::attention::detail {

/// `multi_head_attention` with one mask, as scaled_dot_product_attention takes it, or none.
at::Tensor attend_with_weights(const MultiHeadWeights& weights, const at::Tensor& query,
                               const at::Tensor& key, const at::Tensor& value, at::Tensor mask);

}  // namespace torchlap::attention::detail
