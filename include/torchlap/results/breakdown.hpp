#pragma once

#include <optional>
#include <string>
#include <vector>

namespace torchlap {

/// The `layer` of a breakdown's last row, where that sums up many.
inline constexpr const char* kSmallerRows = "(all smaller rows)";

/// Bounds on an estimate. A missing end is unbounded.
struct Interval {
  /// The least that the true value is likely to be.
  std::optional<double> low{};
  /// The most that the true value is likely to be.
  std::optional<double> high{};

  /// Exact equality of every field.
  bool operator==(const Interval&) const = default;
};

/// The time that one operator takes in one row of a breakdown, less the operators inside it.
struct OperatorShare {
  /// As in "aten::mm".
  std::string name{};
  /// In one run.
  double calls = 0;
  /// Of the whole run, from 0 to 1.
  double share = 0;

  /// Exact equality of every field.
  bool operator==(const OperatorShare&) const = default;
};

/// The time that a layer, or a set of like layers, takes outside the layers inside it.
struct BreakdownRow {
  /// A path such as "model.layers.*.mlp.up_proj". Where no layer is seen: a stage, or an operator
  /// with its sizes.
  std::string layer{};
  /// In one run.
  double calls = 0;
  /// Of the run, from 0 to 1. A breakdown's shares add up to 1.
  double share = 0;
  /// "linear layers", "attention" or "convolutions", if most of its time is in such operators.
  std::string kind{};
  /// The largest first. The rest of `share` is in smaller ones, and between operators.
  std::vector<OperatorShare> operators{};
  /// On a GPU: the share of the run that the host spent here.
  std::optional<double> host_share{};
  /// On a GPU: the part of `share` in which the device waited for a launch.
  std::optional<double> idle_share{};
  /// Of linear layers: the time that the device's ceiling allows, over their time.
  std::optional<double> roofline_share{};

  /// Exact equality of every field.
  bool operator==(const BreakdownRow&) const = default;
};

/// What one operator adds to a LayerDifference.
struct OperatorDifference {
  /// As in "aten::copy_". Empty for the time between operators.
  std::string name{};
  /// As a share of the baseline's run.
  double extra = 0;
  /// Statistical bounds on `extra`.
  Interval interval{};
  /// "baseline" or "backend" if only that side runs it in this layer; else empty.
  std::string only_in{};

  /// Exact equality of every field.
  bool operator==(const OperatorDifference&) const = default;
};

/// What a backend takes longer than the baseline in a layer, or in a set of like layers.
struct LayerDifference {
  /// As in `BreakdownRow::layer`.
  std::string layer{};
  /// As a share of the baseline's run. Below 0, the backend wins here.
  double extra = 0;
  /// Statistical bounds on `extra`. They exclude 0.
  Interval interval{};
  /// As in `BreakdownRow::kind`.
  std::string kind{};
  /// The largest first.
  std::vector<OperatorDifference> operators{};

  /// Exact equality of every field.
  bool operator==(const LayerDifference&) const = default;
};

/// Where a backend's time differs from a baseline's.
struct Explanation {
  /// The backend that it was compared with.
  std::string baseline{};
  /// The largest first. Empty if no layer was seen to differ.
  std::vector<LayerDifference> differences{};

  /// Exact equality of every field.
  bool operator==(const Explanation&) const = default;
};

}  // namespace torchlap
