#pragma once

#include <string>
#include <vector>

#include "results/analysis.hpp"

// The lines under a table: reasons first, then notes, then warnings.
namespace torchlap::detail {

/// Backends of which the same is said share a line.
std::vector<std::string> workload_remarks(const WorkloadView& workload);
/// Every failure is named. Cases that share a skip, a note or a kind of warning share a line.
std::vector<std::string> sweep_remarks(const std::vector<WorkloadView>& workloads,
                                       bool shows_dispatches);
/// What holds for the whole run.
std::vector<std::string> study_remarks(const Results& results);

}  // namespace torchlap::detail
