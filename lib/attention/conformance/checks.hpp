#pragma once

#include "attention/conformance/suite.hpp"

namespace torchlap::attention::detail {

struct CaseOutcome {
  /// Of the first check that fails, without the cases' lines.
  std::optional<Failure> failure;
  /// The largest relative RMS error that only the kernel's `tolerance` let pass.
  double error = 0;
};

/// Whether one pass of the reference takes a good part of a second.
bool is_heavy(const CaseSpec& spec);

/// Runs the checks of one case. `explain` also looks for a failure's `cause`, which is slow.
/// `slack` multiplies the tolerance of the values. Throws Unsupported for a case to skip.
CaseOutcome run_case(const Kernel& kernel, const CaseSpec& spec, const ConformanceOptions& options,
                     bool explain, double slack = 1);

}  // namespace torchlap::attention::detail
