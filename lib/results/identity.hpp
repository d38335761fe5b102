#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchlap/results/results.hpp"

// What the identities of two runs, or of two cells, must share.
// docs/reference/identity.md lists the keys.
namespace torchlap::detail {

/// A workload's parameter that was read.
inline constexpr std::string_view kParamKey = "param.";
/// What a backend sets.
inline constexpr std::string_view kBackendKey = "backend.";
/// A file that is under test, such as a compiled module.
inline constexpr std::string_view kCodeKey = "code.";
/// A Hub kernel's library. Some stored identities have none, so it counts only where both do.
inline constexpr std::string_view kHubKey = "code.hub.";
/// Before the name of an input: a digest of its every byte. The key of that name alone holds a
/// sampled digest, which is all that some stored identities have.
inline constexpr std::string_view kWholeKey = "whole.";
/// When a large file was last changed, for an identity with no whole digest.
inline constexpr std::string_view kModifiedKey = "modified.";
/// An amount of work that was left to chance.
inline constexpr std::string_view kWorkKey = "work.";

/// The entries whose names `keep` accepts.
Params keys_where(const Params& params, const std::function<bool(const std::string&)>& keep);

struct Difference {
  std::string name;
  std::optional<std::string> first;
  std::optional<std::string> second;
};
using Differences = std::vector<Difference>;

/// An input whose whole digests differ is listed under its own name.
Differences differences(const Params& first, const Params& second);
/// As in "seed is '0' in the golden and '1' in this run".
std::string describe(const Differences& found, std::string_view first, std::string_view second);

/// What keeps two parts from being merged. Only shards must have the same workloads and backends.
Differences merge_differences(const Params& first, const Params& second, bool are_shards);

/// What a gate holds fixed: the cell's identity over the study's, without the code under test, the
/// machine and the other cells. Empty if either is not recorded.
Params gate_identity(const Results& results, const CellResult& cell);
/// The differences between two results of `gate_identity`. A run may be checked where the earlier
/// one was not.
Differences gate_differences(const Params& earlier, const Params& later);

struct UnequalWork {
  /// As in "tokens is 22 in padded and 29 in paged".
  std::string text;
  /// Whether a parameter of one of the backends explains it.
  bool asked_for = false;
};
std::optional<UnequalWork> unequal_work(const CellResult& baseline, const CellResult& cell);
/// The text of `unequal_work`, unless a backend asked for the difference. It rules a verdict out.
std::optional<std::string> unfair_work(const CellResult& baseline, const CellResult& cell);

bool is_checked(const CellResult& cell);
/// The distinct values that the cells' identities have for a key, in order of appearance.
std::vector<std::string> cell_values(const Results& results, std::string_view key);

}  // namespace torchlap::detail
