#pragma once

#include <set>
#include <string>
#include <vector>

#include "report/document.hpp"
#include "results/analysis.hpp"

// The lines under a table: reasons first, then notes, then warnings.
namespace torchlap::detail {

/// The kinds of warning, such as "noisy", that more than one cell has.
std::set<std::string> repeated_warnings(const std::vector<WorkloadView>& workloads);
/// Backends of which the same is said share a line. A page hides the `repeated` kinds of warning.
std::vector<Remark> workload_remarks(const WorkloadView& workload,
                                     const std::set<std::string>& repeated);
/// Every failure is named. Cases that share a skip, a note or a kind of warning share a line.
std::vector<Remark> sweep_remarks(const std::vector<WorkloadView>& workloads,
                                  bool shows_dispatches);
/// What holds for the whole run.
std::vector<Remark> study_remarks(const Results& results);

}  // namespace torchlap::detail
