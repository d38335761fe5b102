#pragma once

#include "attention/shapes.hpp"

namespace torchlap::attention::detail {

/// Sequences for one varlen call. Queries and keys are numbered through the dense batch.
struct Runs {
  Indices queries;
  Indices keys;
  Indices q_offsets{0};
  Indices kv_offsets{0};
  Causal causal = Causal::none;
  std::int64_t window = 0;
};

/// Splits a dense problem's queries into runs that need no mask: in one kind, every query sees the
/// same keys, and in the other each sees one key more than the last. Gives the kinds that occur.
/// Padding, and queries that see nothing, are in no run. Throws Unsupported for a mask that does
/// more than hide keys, differs between heads, or would need too many copies of the keys.
std::vector<Runs> split_into_runs(const Problem& dense);

}  // namespace torchlap::attention::detail
