#pragma once

#include "run/study_plan.hpp"
#include "torchlap/run/pipeline.hpp"

// Makes the identities that results/identity.hpp compares.
namespace torchlap::detail {

/// Of a study that has loaded. It reads the input files. Throws InputError.
Params study_identity(const ResolvedStudy& study, const Params& environment);

/// Of a cell that has been timed, with its backend in force. `workload` is the study's own.
Params cell_identity(const Cell& cell, const Workload& workload, bool checked,
                     const Outputs& outputs);

}  // namespace torchlap::detail
