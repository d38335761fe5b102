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

/// Runs `work`. Returns the dtype of most of the floats that its operators returned, if that is
/// narrower than `expected` or none had `expected`. Otherwise returns `expected`. Floats in the
/// dtype of an `autocast` that differs from `expected` do not count.
at::ScalarType dtype_at_work(at::ScalarType expected, std::optional<at::ScalarType> autocast,
                             const std::function<void()>& work);

}  // namespace torchlap::detail
