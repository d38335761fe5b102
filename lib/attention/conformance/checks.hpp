#pragma once

#include "attention/cases/case_tensors.hpp"
#include "torchlap/attention/conformance.hpp"

namespace torchlap::attention::detail {

struct CaseOutcome {
  /// Of the first check that fails, without the cases' lines.
  std::optional<Failure> failure;
  /// The largest relative RMS error that only the kernel's `tolerance` let pass.
  double error = 0;
};

/// Runs the checks of one case. `explain` also looks for a failure's `cause`, which is slow.
/// `slack` multiplies the tolerance of the values. Throws Unsupported for a case to skip.
CaseOutcome run_case(const Kernel& kernel, const CaseSpec& spec, const ConformanceOptions& options,
                     bool explain, double slack = 1);

using Plan = std::function<Attend(const Problem&)>;

/// Why a gradient that the kernel claims is wrong, if one is.
std::optional<std::string> gradient_fault(const Plan& plan, CaseTensors& tensors,
                                          const ConformanceOptions& options);

/// Between the cases of one line.
inline constexpr const char* kThen = " then ";

/// The failure `first` of the case `found`, told by the smallest case that fails the same check.
/// `earlier` are the light cases that passed before it.
Failure shrink(const Kernel& kernel, const CaseSpec& found, const Failure& first,
               std::span<const CaseSpec> earlier, const ConformanceOptions& options);

}  // namespace torchlap::attention::detail
