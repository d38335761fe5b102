#pragma once

#include "calls.hpp"
#include "torchlap/run/backend.hpp"

namespace torchlap::python {

/// An Override that enters a context manager.
struct ContextOverride {
  /// Gives the context manager.
  Held make;
  /// Whether it has had no effect if the run's operators stay the same.
  bool changes_operators;
  /// Whether other values are an effect too, as of a variant with other weights.
  bool changes_values = false;

  std::shared_ptr<void> operator()(const OverrideContext& context) const;
};

}  // namespace torchlap::python
