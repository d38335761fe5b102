#pragma once

#include "attention/conformance/suite.hpp"

namespace torchlap::attention::detail {

/// Runs every check of one case, and gives the first that fails with its `check` and `detail`.
/// `explain` also looks for the `cause`, which is slow. `slack` multiplies the tolerance of the
/// values. Throws Unsupported for a case to skip.
std::optional<Failure> run_case(const Kernel& kernel, const CaseSpec& spec,
                                const ConformanceOptions& options, bool explain, double slack = 1);

}  // namespace torchlap::attention::detail
