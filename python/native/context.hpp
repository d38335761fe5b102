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

  std::shared_ptr<void> operator()(const OverrideContext& context) const;
};

}  // namespace torchlap::python
