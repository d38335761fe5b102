#include "attention/kernels/grouped_heads.hpp"

#include <ATen/ATen.h>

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

// Each of these gives [batch, q, kv_heads, group, dim].

/// For one query: a group's heads are as many queries of one head.
at::Tensor group_as_queries(const GroupedCall& call, const UngroupedAttend& attend) {
  return attend(call.q.select(1, 0).transpose(1, 2), call.k, call.v, call.bias_at(3, 0))
      .transpose(1, 2)
      .unsqueeze(1);
}

/// A call for each sequence: its heads of keys are the batch, each expanded to its group.
at::Tensor sequence_by_sequence(const GroupedCall& call, const UngroupedAttend& attend) {
  std::vector<at::Tensor> parts(call.batch());
  for (std::int64_t i = 0; i < call.batch(); ++i) {
    const auto expanded = [&](const at::Tensor& cache) {
      return cache[i].transpose(0, 1).unsqueeze(2).expand({-1, -1, call.group(), -1});
    };
    parts[i] =
        attend(call.q[i].transpose(0, 1), expanded(call.k), expanded(call.v), call.bias_at(0, i))
            .transpose(0, 1);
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

}  // namespace

Attend with_grouped_heads(const Problem& bshd, const std::optional<at::Tensor>& bias, bool causal,
                          const UngroupedAttend& attend) {
  const std::int64_t group = bshd.heads / bshd.kv_heads;
  if (group == 1) {
    return [bias, attend](const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
      return attend(q, k, v, bias);
    };
  }
  // The one with the fewest launches.
  auto* way = bshd.batch <= group ? sequence_by_sequence : head_by_head;
  if (bshd.q_length == 1 && bshd.batch > 1 && !causal) {
    way = group_as_queries;
  }
  return [way, group, attend,
          split = bias ? std::optional(bias->unflatten(1, {-1, group})) : std::nullopt](
             const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    return way({q.unflatten(2, {-1, group}), k, v, split}, attend).flatten(2, 3);
  };
}

}  // namespace torchlap::attention::detail
