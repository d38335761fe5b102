#pragma once

#include "attention/cases/case.hpp"
#include "torchlap/attention/conformance.hpp"

namespace torchlap::attention::detail {

/// The seeded suite: each feature alone, then random mixtures.
std::vector<CaseSpec> suite_of(Layout layout, const ConformanceOptions& options);
/// Each way of making a case one step simpler.
std::vector<CaseSpec> simpler_specs(const CaseSpec& spec);
/// The feature that the case needs and the kernel does not claim.
std::optional<std::string> unclaimed_feature(const CaseSpec& spec, const Support& support);

}  // namespace torchlap::attention::detail
