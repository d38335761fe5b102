#include "attention/kernels/grouped_heads.hpp"

#include <ATen/ATen.h>

#include "attention/kernels/builtin.hpp"

namespace torchlap::attention::detail {
namespace {

/// The tensors of a call, with the heads of the query and the bias split as [kv_heads, group].
struct GroupedCall {
  at::Tensor q;                    ///< [batch, q, kv_heads, group, dim]
  at::Tensor k;                    ///< [batch, kv, kv_heads, dim]
  at::Tensor v;                    ///< Likewise
  std::optional<at::Tensor> bias;  ///< [batch, kv_heads, group, q, kv]

  std::int64_t batch() const { return q.size(0); }
  std::int64_t group() const { return q.size(3); }
  std::optional<at::Tensor> bias_at(std::int64_t dim, std::int64_t index) const {
    return bias ? std::optional(bias->select(dim, index)) : std::nullopt;
  }
};

std::optional<at::Tensor> heads_as_batch(const std::optional<at::Tensor>& bias) {
  return bias ? std::optional(bias->transpose(0, 1)) : std::nullopt;
}

// Each of these gives [batch, q, kv_heads, group, dim]. None expands the heads of keys: given heads
// with a stride of 0, the efficient kernel takes a block's lone query for a decoding step, drops
// causality for it, and reads another row of the bias.

/// For one query: a group's heads are as many queries of one head.
at::Tensor group_as_queries(const GroupedCall& call, const UngroupedAttend& attend) {
  const at::Tensor q = call.q.select(1, 0).transpose(1, 2);
  const std::optional<at::Tensor> bias = call.bias_at(3, 0);
  // With a single sequence's heads as the batch, the output needs no copy to put it in order.
  const at::Tensor output = call.batch() > 1 ? attend(q, call.k, call.v, bias)
                                             : attend(q.transpose(0, 2), call.k.transpose(0, 2),
                                                      call.v.transpose(0, 2), heads_as_batch(bias))
                                                   .transpose(0, 2);
  return output.transpose(1, 2).unsqueeze(1);
}

/// A call for each sequence: the heads of a group are the batch, over which the keys are expanded.
at::Tensor sequence_by_sequence(const GroupedCall& call, const UngroupedAttend& attend) {
  std::vector<at::Tensor> parts(call.batch());
  for (std::int64_t i = 0; i < call.batch(); ++i) {
    const auto expanded = [&](const at::Tensor& cache) {
      return cache.narrow(0, i, 1).expand({call.group(), -1, -1, -1});
    };
    parts[i] = attend(call.q[i].permute({2, 0, 1, 3}), expanded(call.k), expanded(call.v),
                      heads_as_batch(call.bias_at(0, i)))
                   .permute({1, 2, 0, 3});
  }
  return parts.size() == 1 ? parts.front().unsqueeze(0) : at::stack(parts);
}

/// A call for the first head of every group, then for the second, and so on.
at::Tensor head_by_head(const GroupedCall& call, const UngroupedAttend& attend) {
  std::vector<at::Tensor> parts(call.group());
  for (std::int64_t i = 0; i < call.group(); ++i) {
    parts[i] = attend(call.q.select(3, i), call.k, call.v, call.bias_at(2, i));
  }
  return at::stack(parts, 3);
}

/// Keys or values whose heads have a stride of 0, as from transformers' `repeat_kv`, as the one
/// head that they are. For gradients, each head needs a copy of its own.
at::Tensor unexpanded(const at::Tensor& cache, bool trains) {
  return trains ? cache.clone(at::MemoryFormat::Contiguous) : cache.select(2, 0).unsqueeze(2);
}

}  // namespace

Attend with_grouped_heads(const Problem& bshd, const std::optional<at::Tensor>& bias, bool causal,
                          const UngroupedAttend& attend) {
  return [bias, attend, decodes = bshd.q_length == 1 && !causal](
             const at::Tensor& q, const at::Tensor& given_k, const at::Tensor& given_v) {
    // Only a lone query in a tile, of 32 or 64, meets the efficient kernel's fault with such heads.
    const bool expanded = q.size(1) % 32 == 1 && given_k.stride(2) == 0 && given_v.stride(2) == 0;
    const bool trains = needs_gradient(q, given_k, given_v);
    const at::Tensor k = expanded ? unexpanded(given_k, trains) : given_k;
    const at::Tensor v = expanded ? unexpanded(given_v, trains) : given_v;
    const std::int64_t group = q.size(2) / k.size(2);
    if (group == 1) {
      return attend(q, k, v, bias);
    }
    // The one with the fewest launches.
    auto* way = q.size(0) <= group ? sequence_by_sequence : head_by_head;
    const GroupedCall call{q.unflatten(2, {-1, group}), k, v,
                           bias ? std::optional(bias->unflatten(1, {-1, group})) : std::nullopt};
    return (decodes ? group_as_queries : way)(call, attend).flatten(2, 3);
  };
}

}  // namespace torchlap::attention::detail
