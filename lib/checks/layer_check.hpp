#pragma once

#include "calls/layers.hpp"
#include "calls/observer.hpp"
#include "torchlap/results/results.hpp"
#include "torchlap/timing/lap.hpp"

namespace torchlap::detail {

/// What a backend's layers showed against the baseline's.
struct LayerFindings {
  /// The first layer at fault, with its error and the limit.
  std::optional<std::string> fault{};
  /// Each layer's worst own error, in the order of the run.
  std::vector<LayerError> errors{};
  /// How much was compared, in words.
  std::string coverage{};
  /// The coarsest rounding unit that was allowed for.
  double epsilon = 0;
  /// Whether every layer of a whole step was compared, which leaves little for the final outputs.
  bool is_thorough = false;
  /// The outputs of a run in which every step gave the baseline's values. They show only the work
  /// outside the layers. Nothing if some step did not line up.
  std::optional<Outputs> corrected_outputs{};
  /// As in LayerReplay.
  bool is_cut_short = false;
  /// Whether a layer picks among experts or the like, so that a near tie can change a token's row.
  bool routes = false;
  /// Whether the backend's layers round more than the baseline's.
  bool is_coarser = false;
  /// The backend's logits on the baseline's tokens, and the baseline's. Undefined without any.
  at::Tensor logits{};
  at::Tensor baseline_logits{};
  /// As `without_padding` takes it.
  at::Tensor padding{};
};

/// Runs the backend once, seeded as its checked run is, inside `around`. Gives a copy of its
/// outputs.
using RunInside = std::function<Outputs(const Around& around)>;

/// Holds each layer to what rounding explains there. It
/// takes one run, one more for logits, and up to two more once a layer is past the plain limit.
LayerFindings check_layers(const LayerRecord& baseline, const RunInside& run);

}  // namespace torchlap::detail
