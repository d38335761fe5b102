#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "workers/protocol.hpp"

namespace torchlap::detail {

struct RankInfo {
  std::int64_t rank = 0;
  std::int64_t size = 1;
  std::int64_t local_rank = 0;
  std::string host;
  std::uint16_t port = 0;
  /// The launcher serves the store. Otherwise rank 0 does.
  bool launcher_store = false;
  /// Keeps a restarted job from reading the keys of the last attempt.
  std::string attempt;
};

/// From the variables of torchrun or srun. Nothing for a lone process. Throws InputError.
std::optional<RankInfo> rank_from_environment();

/// Combines the ranks' replies to one request into one, with the slowest time and the worst status.
Json combine_replies(const Json& request, const std::vector<Json>& replies);

}  // namespace torchlap::detail
