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
  /// With `repeats`, an output that the cold and the checked run agree on to the bit must stay
  /// that. Any other that is finite must stay finite.
  void arm(const Outputs& checked, bool repeats, std::uint64_t seed);

  /// Whether to look at the next sample. It is by chance for short calls, as looking takes longer.
  bool is_due(double call_seconds);
  std::optional<std::string> fault_in(const Outputs& outputs, at::ScalarType dtype) const;

 private:
  Outputs repeated_;
  std::set<std::string> finite_;
  /// Set by `arm`.
  std::optional<std::mt19937_64> random_;
  double samples_ = 0;
};

}  // namespace torchlap::detail
