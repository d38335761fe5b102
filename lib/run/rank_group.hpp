#pragma once

#include <memory>

#include "workers/ranks.hpp"

namespace torchlap::detail {

/// This process among the ranks of a job. Rank 0 schedules, and every rank carries out each request
/// on its own worker.
class RankGroup {
 public:
  /// `timeout` limits every wait for another rank.
  RankGroup(const RankInfo& info, Seconds timeout);
  RankGroup(const RankGroup&) = delete;
  RankGroup& operator=(const RankGroup&) = delete;
  ~RankGroup();

  /// Throws Error, naming the rank, once one has died.
  void require_all_alive() const;

  /// On rank 0: a runner that runs on all ranks.
  std::unique_ptr<Runner> lead(RemoteRunner& own);
  /// On the others: serves rank 0 until it is done.
  void follow(RemoteRunner& own);

 private:
  class Link;
  class Leader;
  std::unique_ptr<Link> link_;
};

}  // namespace torchlap::detail
