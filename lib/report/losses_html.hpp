#pragma once

#include "results/analysis.hpp"

namespace torchlap::detail {

/// The part of the page that shows what was lost: texts and images beside the baseline's, and what
/// the figures mean. Empty if no backend is lossy or has an excerpt.
std::string losses_html(const std::vector<WorkloadView>& workloads);

}  // namespace torchlap::detail
