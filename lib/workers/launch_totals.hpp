#pragma once

#include <map>
#include <string>
#include <vector>

#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// Joins what the launches of one cell measured.
class LaunchTotals {
 public:
  /// Adds a launch's samples to `total`, whose metrics and stages become medians over the launches.
  /// Launch 0 starts anew, and gives all else.
  void add(CellResult& total, CellResult taken, std::int64_t launch, std::int64_t first_round);

 private:
  using Values = std::map<std::string, std::vector<double>>;

  Values metrics_;
  Values stages_;
};

}  // namespace torchlap::detail
