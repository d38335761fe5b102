#pragma once

#include <optional>
#include <random>
#include <set>
#include <string>

#include "torchlap/timing/lap.hpp"

namespace torchlap::detail {

/// Whether it holds its values plainly, so that they can be compared.
bool is_plain(const at::Tensor& output);

/// Holds the outputs of a cell's later runs to those of its checked run. Until `arm`, it passes
/// all.
class OutputWatch {
 public:
  /// Keeps a copy, on the CPU.
  void keep_cold(const Outputs& outputs);
  /// Before `arm`: whether the cold run's outputs are these too, but for rounding in `dtype`.
  bool cold_run_gave(const Outputs& checked, at::ScalarType dtype) const;
  /// Before `arm`: the cold run's outputs.
  const Outputs& cold() const { return repeated_; }
  /// With `repeats`, an output that the cold and the checked run agree on to the bit must stay
  /// that. Any other that is finite must stay finite.
  void arm(const Outputs& checked, bool repeats, std::uint64_t seed);

  /// After `arm`: whether every output is held to the checked run's.
  bool holds_all(const Outputs& checked) const { return repeated_.size() == checked.size(); }
  /// For a cell that passed against a baseline whose runs repeat. Its other outputs must then stay
  /// near the checked ones too: within wide limits, or twice the `loss` that it is allowed. With
  /// `needs_seed` that holds only for a run that is seeded as the checked one was.
  void hold_the_rest(const Outputs& checked, double loss, bool needs_seed);

  /// From now on it passes all.
  void disarm() { random_.reset(); }

  /// Whether to look at the next sample. It is by chance for short calls, as looking takes longer.
  bool is_due(double call_seconds);
  std::optional<std::string> fault_in(const Outputs& outputs, at::ScalarType dtype,
                                      bool seeded) const;

 private:
  Outputs repeated_;
  std::set<std::string> finite_;
  /// Of `hold_the_rest`.
  Outputs near_;
  double loss_ = 0;
  bool needs_seed_ = false;
  /// Set by `arm`.
  std::optional<std::mt19937_64> random_;
  double samples_ = 0;
};

}  // namespace torchlap::detail
