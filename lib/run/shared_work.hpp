#pragma once

#include "run/cell_binder.hpp"

// Backends of one process share inputs, weights and caches, and a benchmark repeats its requests.
// These find a backend that gains or harms by that.
namespace torchlap::detail {

/// After another backend has run: why the baseline no longer gives its checked outputs, or nothing.
std::optional<std::string> change_in_baseline(BoundCell& baseline);

/// Whether a cell does less work than the baseline only on prompts that it has seen before. It
/// binds and runs the backend on other prompts, with `binder_for`.
bool remembers_prompts(BoundCell& cell, const BoundCell& baseline, const Workload& workload,
                       const std::function<CellBinder(const Workload&)>& binder_for);

}  // namespace torchlap::detail
