#pragma once

#include "report/document.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// The report of a study: the answer; a section a workload, or a row a workload in a sweep; the
/// summary over workloads; and what holds for the whole run.
Document compose(const Results& results);

}  // namespace torchlap::detail
