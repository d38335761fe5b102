#pragma once

#include <string>
#include <vector>

namespace torchlap::detail {

/// What one run spent in one operator of one layer, without the cost of watching.
struct WatchedTime {
  /// As `BreakdownRow::layer`, but of a single layer.
  std::string layer;
  /// The innermost operator. Empty for the time between operators.
  std::string name;
  /// As `BreakdownRow::kind`, by the outermost operator.
  std::string kind;
  /// Of the operator, or with none, of the layer.
  double calls = 0;
  double seconds = 0;
  /// On a GPU: the host's time, and the part of `seconds` in which the device had nothing to do.
  double host_seconds = 0;
  double idle_seconds = 0;
  /// What its matrix products take at the device's ceiling. It is 0 if that is not known.
  double least_seconds = 0;
  /// The row that called the layer. Empty for a row that is no layer.
  std::string parent{};
};

using WatchedRun = std::vector<WatchedTime>;

}  // namespace torchlap::detail
