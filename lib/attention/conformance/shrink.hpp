#pragma once

#include "attention/conformance/suite.hpp"

namespace torchlap::attention::detail {

/// The failure `first` of the case `found`, told by the smallest case that fails the same check.
Failure shrink(const Kernel& kernel, const CaseSpec& found, const Failure& first,
               const ConformanceOptions& options);

}  // namespace torchlap::attention::detail
