#pragma once

#include "results/analysis.hpp"

namespace torchlap::detail {

/// The style that `explanations_html` needs.
extern const char* const kExplanationStyle;

/// The differences as bars either side of zero, and each breakdown as a flame chart and a list.
/// Empty if there are none.
std::string explanations_html(const std::vector<WorkloadView>& workloads);

}  // namespace torchlap::detail
