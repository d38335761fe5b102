#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// Every `count`th workload of a study, from the one at `index`.
struct Shard {
  std::int64_t index = 0;
  std::int64_t count = 1;
};

/// From "I/N". Nothing unless I is from 0 to N-1, and N is at most a million.
std::optional<Shard> parse_shard(std::string_view text);
/// "I/N".
std::string shard_name(const Shard& shard);

/// Whether the results are of some shards of a study, and not of all.
bool is_sharded(const Results& results);

/// Where the parts leave a shard out: marks `merged` as not complete, says which, and records the
/// shards that it holds for a later merge.
void account_for_shards(const std::vector<Results>& parts, Results& merged);

}  // namespace torchlap::detail
