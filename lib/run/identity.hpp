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

/// Runs `work`, and returns `expected` if an operator took a tensor of that dtype or none took any
/// floats. Otherwise it returns the dtype that most of their floats had.
at::ScalarType dtype_at_work(at::ScalarType expected, const std::function<void()>& work);

}  // namespace torchlap::detail
