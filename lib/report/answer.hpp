#pragma once

#include <vector>

#include "report/document.hpp"
#include "results/analysis.hpp"

namespace torchlap::detail {

/// What to use, in a sentence for the study and a few lines more, however many workloads there are.
Answer answer_of(const Results& results, const std::vector<WorkloadView>& workloads);

}  // namespace torchlap::detail
