#include "results/shards.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "core/strings.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

constexpr std::int64_t kMaxShards = 1'000'000;

/// For each number of shards that the study was split into, the indices that are held.
using HeldShards = std::map<std::int64_t, std::set<std::int64_t>>;

void add_held_shards(HeldShards& held, const Results& part) {
  for (const std::string& shard : split(part.environment.get("shard", ""), ',')) {
    const std::optional<Shard> parsed = parse_shard(shard);
    if (!parsed) {
      throw InputError(fmt::format("cannot merge: a part's shard is '{}', and must be I/N", shard));
    }
    held[parsed->count].insert(parsed->index);
  }
}

/// Shard 0/2 holds all that 0/4 and 2/4 do.
std::optional<std::string> first_missing_shard(const HeldShards& held) {
  const std::int64_t finest = held.rbegin()->first;
  for (std::int64_t index = 0; index < finest; ++index) {
    if (std::ranges::none_of(held, [&](const HeldShards::value_type& split) {
          return finest % split.first == 0 && split.second.contains(index % split.first);
        })) {
      return shard_name({index, finest});
    }
  }
  return std::nullopt;
}

std::string missing_shard_warning(const std::string& shard) {
  return fmt::format("the shard {} is missing", shard);
}

/// Release 0.1 merged some of a study's shards without recording which.
bool lacks_unknown_shards(const Results& part) {
  return !is_sharded(part) && !part.complete &&
         std::ranges::count(part.cells, Status::pending, &CellResult::status) == 0;
}

/// A run that was not sharded has a cell, if only a pending one, for every workload.
bool has_whole_study(const std::vector<Results>& parts) {
  const Results& shard = *std::ranges::find_if(parts, is_sharded);
  return std::ranges::any_of(parts, [&](const Results& part) {
    return !is_sharded(part) && !lacks_unknown_shards(part) &&
           part.identity.get("workloads", "") == shard.identity.get("workloads", "");
  });
}

}  // namespace

std::optional<Shard> parse_shard(std::string_view text) {
  const std::vector<std::string> numbers = split(text, '/');
  const Shard shard{parse_integer(numbers.front()).value_or(-1),
                    parse_integer(numbers.back()).value_or(-1)};
  const bool is_valid = numbers.size() == 2 && shard.index >= 0 && shard.index < shard.count &&
                        shard.count <= kMaxShards;
  return is_valid ? std::optional(shard) : std::nullopt;
}

std::string shard_name(const Shard& shard) {
  return fmt::format("{}/{}", shard.index, shard.count);
}

bool is_sharded(const Results& results) { return results.environment.contains("shard"); }

void account_for_shards(const std::vector<Results>& parts, Results& merged) {
  HeldShards held;
  for (const Results& part : parts) {
    if (is_sharded(part)) {
      add_held_shards(held, part);
      // What the part was said to lack, when it was merged itself, is out of date.
      HeldShards own;
      add_held_shards(own, part);
      std::erase(merged.warnings, missing_shard_warning(first_missing_shard(own).value_or("")));
    }
  }
  if (std::ranges::any_of(parts, lacks_unknown_shards)) {
    merged.complete = false;
    merged.warnings.emplace_back(
        "a part is not complete, and does not record which shards it holds: merge the shards "
        "themselves");
    return;
  }
  const auto missing = held.empty() ? std::nullopt : first_missing_shard(held);
  if (!missing || has_whole_study(parts)) {
    return;
  }
  merged.complete = false;
  merged.warnings.push_back(missing_shard_warning(*missing));
  std::vector<std::string> names;
  for (const auto& [count, indices] : held) {
    for (const std::int64_t index : indices) {
      names.push_back(shard_name({index, count}));
    }
  }
  merged.environment.set("shard", join(names, ","));
}

}  // namespace torchlap::detail
