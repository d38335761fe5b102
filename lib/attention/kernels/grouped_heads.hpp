#pragma once

#include "attention/shapes.hpp"

namespace torchlap::attention::detail {

/// Takes BSHD tensors with as many heads of keys as of queries, and a bias [batch, heads, q, kv].
using UngroupedAttend =
    std::function<at::Tensor(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                             const std::optional<at::Tensor>& bias)>;

/// Gives grouped heads to an operator that knows none, through views: keys and values are never
/// copied. `causal` says that the operator hides keys by a query's position.
Attend with_grouped_heads(const Problem& bshd, const std::optional<at::Tensor>& bias, bool causal,
                          const UngroupedAttend& attend);

}  // namespace torchlap::attention::detail
