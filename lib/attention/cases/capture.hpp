#pragma once

#include "attention/cases/case.hpp"

namespace torchlap::attention::detail {

/// A real call as a case: the same problem, with drawn values in contiguous tensors.
struct Capture {
  CaseSpec spec;
  /// What no line can say of the problem, in words. Empty if nothing.
  std::string lost;

  /// For a case file, with what was lost as a comment.
  std::string line() const;
};

Capture capture(const Problem& problem);

}  // namespace torchlap::attention::detail
