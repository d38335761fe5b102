#pragma once

#include <string>
#include <vector>

#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// Whether the results are of some shards of a study, and not of all.
bool is_sharded(const Results& results);

/// Where the parts leave a shard out: marks `merged` as not complete, says which, and records the
/// shards that it holds for a later merge.
void account_for_shards(const std::vector<Results>& parts, Results& merged);

}  // namespace torchlap::detail
