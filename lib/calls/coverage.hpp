#pragma once

#include <map>
#include <random>
#include <set>

#include "calls/call.hpp"

namespace torchlap::detail {

/// What it takes to hold a whole call against the reference, as a share of an audit's budget.
double audit_cost(const CallSize& call);

/// Spreads an audit's budget evenly over a run, by chance, so that no layer or step is left out.
class Coverage {
 public:
  /// `cost` is that of the whole run, as far as it is known.
  Coverage(double cost, bool brief, std::uint64_t seed);

  /// Nothing if the next call, which `shape` describes, is passed over.
  std::optional<Scrutiny> next(const CallSize& call, const std::string& shape);

 private:
  at::Tensor draw_rows(std::int64_t count, std::int64_t length);

  double cost_;
  bool brief_;
  std::mt19937_64 random_;
  double cost_so_far_ = 0;
  std::map<std::string, int> calls_by_shape_;
  std::set<std::pair<bool, int>> sizes_;
};

}  // namespace torchlap::detail
