#pragma once

#include "attention/shapes.hpp"

namespace torchlap::attention::detail {

struct Inputs {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

/// Attention as the textbook has it, in any layout. Each step's result is rounded to `precision`,
/// and the output is `stored_as`. It shares no code with the kernels or their adapters. It goes
/// tile by tile, so that beside its output it needs at most a few times the inputs' bytes.
at::Tensor naive_attention(const Problem& problem, const Inputs& inputs, at::ScalarType precision,
                           at::ScalarType stored_as = at::kDouble);

/// Likewise, as fp64, shaped as `Problem::log_sum_exp`.
at::Tensor naive_log_sum_exp(const Problem& problem, const Inputs& inputs,
                             at::ScalarType precision);

/// Bool [batch, heads, q, 1], with sizes of 1 where it broadcasts: whether a query of a dense
/// problem has in its causal reach any of `keys`, which is a bool mask.
at::Tensor reaches_any(const Problem& dense, const at::Tensor& keys);

}  // namespace torchlap::attention::detail
