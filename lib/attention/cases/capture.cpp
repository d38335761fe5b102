#include <ATen/ATen.h>

#include "attention/cases/case.hpp"
#include "attention/masks.hpp"

namespace torchlap::attention::detail {
namespace {

Indices gaps_between(const Indices& offsets) {
  Indices lengths;
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    lengths.push_back(offsets[i] - offsets[i - 1]);
  }
  return lengths;
}

/// `valid` is bool [batch or 1, length or 1].
Indices counts_of(const at::Tensor& valid, std::int64_t batch, std::int64_t length) {
  const at::Tensor counts = valid.expand({batch, length}).sum(-1).cpu();
  return {counts.data_ptr<std::int64_t>(), counts.data_ptr<std::int64_t>() + batch};
}

/// A case has no mask, so it keeps how many keys of each sequence any query sees.
Indices key_lengths(const Problem& p) {
  if (!p.kv_offsets.empty()) {
    return gaps_between(p.kv_offsets);
  }
  if (!p.mask.defined()) {
    return Indices(p.batch, p.kv_length);
  }
  const at::Tensor seen = keys_left_in(p.mask);
  return counts_of(seen.any(2).any(1), p.batch, p.kv_length);
}

Indices query_lengths(const Problem& p) {
  if (!p.q_offsets.empty()) {
    return gaps_between(p.q_offsets);
  }
  return p.query_mask.defined() ? counts_of(p.query_mask, p.batch, p.q_length)
                                : Indices(p.batch, p.q_length);
}

}  // namespace

CaseSpec captured_spec(const Problem& problem) {
  CaseSpec spec{.dtype = problem.dtype,
                .batch = problem.batch,
                .heads = problem.heads,
                .group = problem.heads / problem.kv_heads,
                .q = problem.q_length,
                .kv = problem.kv_length,
                .dim = problem.head_dim,
                .causal = problem.causal,
                .page = problem.layout == Layout::paged ? problem.block_size : 0,
                .lengths = key_lengths(problem),
                .q_lengths = query_lengths(problem)};
  spec.drop_implied_lengths();
  return spec;
}

}  // namespace torchlap::attention::detail
