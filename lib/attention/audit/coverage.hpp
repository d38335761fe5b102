#pragma once

#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>

#include "attention/shapes.hpp"

namespace torchlap::attention::detail {

/// What it takes to hold a whole call against the reference, as a share of an audit's budget.
double audit_cost(const Problem& problem);

/// How closely one call is looked at.
struct Scrutiny {
  /// The queries that are held against the reference, in order. Undefined for all of them.
  at::Tensor rows{};
  bool is_new_shape = false;
  /// No call so far was within a few times its size.
  bool is_new_size = false;
};

/// Spreads an audit's budget evenly over a run, by chance, so that no layer or step is left out.
class Coverage {
 public:
  /// `cost` is that of the whole run, as far as it is known.
  Coverage(double cost, bool brief, std::uint64_t seed);

  /// Nothing if the next call is passed over.
  std::optional<Scrutiny> next(const Problem& problem);

 private:
  at::Tensor draw_rows(std::int64_t count, std::int64_t length);

  double cost_;
  bool brief_;
  std::mt19937_64 random_;
  double cost_so_far_ = 0;
  std::map<std::string, int> calls_by_shape_;
  std::set<std::pair<bool, int>> sizes_;
};

}  // namespace torchlap::attention::detail
