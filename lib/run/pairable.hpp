#pragma once

#include "run/bound_cell.hpp"

namespace torchlap::detail {

/// Whether a backend is known to be nothing but an attention kernel and parameters. So it has no
/// override or variable, and its name has no other part, which a pipeline could act on.
bool is_kernel_alone(const Backend& backend);

/// A `tolerance` is no difference, unless the cell's pipeline has read it.
bool differs_in_kernel_alone(const Cell& cell, const Backend& other);

/// Why `other` cannot be paired with the baseline by calls, or "". Both have run.
std::string why_unpairable(const BoundCell& baseline, const BoundCell& other);

/// What sets the two apart: their swaps, their attention, or the compiled code that holds those.
TimedCalls calls_to_time(const BoundCell& baseline, const BoundCell& other);

}  // namespace torchlap::detail
