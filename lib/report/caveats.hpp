#pragma once

#include <string>
#include <vector>

#include "results/analysis.hpp"

// What a reader must know beside the answer. Each gives a few lines at most.
namespace torchlap::detail {

/// The backends that were wrong, and then those that failed in another way.
std::vector<std::string> fault_lines(const Results& results, std::size_t workloads);
/// What weakens a verdict or a check, where the first backend is not the baseline, and which
/// backends ran the very same kernel. Between builds, one name does not make one kernel.
std::vector<std::string> caveat_lines(const std::vector<WorkloadView>& workloads,
                                      bool between_builds);

}  // namespace torchlap::detail
