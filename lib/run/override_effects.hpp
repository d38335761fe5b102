#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "run/bound_cell.hpp"

// A cell with the part `dtype` runs another model than the study's, which an override may not know.
namespace torchlap::detail {

/// Where the model that a cell runs came from.
enum class ModelOrigin : std::uint8_t {
  /// The study's pipeline, which follows the cell's dtype itself.
  own_pipeline,
  /// A copy that the backend was made again with.
  remade_study,
  /// A copy that was made after the backend.
  copied_pipeline,
};

struct OverrideSetup {
  ModelOrigin origin;
  /// The cell's backend as the study defines it, in the study's dtype.
  Backend original;
  /// Binds a further cell of the same workload, with this very backend.
  std::function<std::unique_ptr<BoundCell>(Backend)> bind;
};

/// Why one of the backend's overrides changes no operator, mode, switch or output, or nothing.
std::optional<std::string> why_override_is_idle(BoundCell& cell, const OverrideSetup& setup);

/// Why one of the backend's overrides does not act on the model that the cell runs, or nothing.
/// It compares untimed runs with and without each override.
std::optional<std::string> why_override_misses_model(BoundCell& cell, const OverrideSetup& setup);

}  // namespace torchlap::detail
