#pragma once

#include "checks/excerpts.hpp"
#include "checks/layer_check.hpp"

namespace torchlap::detail {

/// What `CheckContext::compare` is told beside the outputs, and what it tells back.
struct CheckEvidence {
  std::optional<LayerFindings> layers{};
  /// The study has a quality bar, so a difference is measured and is no fault.
  bool accepts_loss = false;

  /// Set by a check that has a tokenizer.
  Detokenize detokenize{};
  /// Set by `compare`: a difference was accepted for that reason.
  bool differs = false;
  /// Set by `compare`: it was given all of the run's outputs, so later runs can be held to them.
  bool compared_all = false;
};

}  // namespace torchlap::detail
