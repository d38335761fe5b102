#pragma once

#include "attention/cases/case.hpp"
#include "torchlap/attention/conformance.hpp"

namespace torchlap::attention::detail {

/// The seeded suite for a kernel with these features. The quick and plain cases come first.
std::vector<CaseSpec> suite_of(Layout layout, const ConformanceOptions& options,
                               const Features& features);

}  // namespace torchlap::attention::detail
