#pragma once

#include "run/bound_cell.hpp"

namespace torchlap::detail {

/// A `tolerance` is no difference, unless the cell's pipeline has read it.
bool differs_in_kernel_alone(const Cell& cell, const Backend& other);

/// Why `other`'s kernel cannot stand in for the baseline's within a run, or "". Both have run.
std::string why_unmixable(const BoundCell& baseline, const BoundCell& other,
                          const TimingSetup& timing);

}  // namespace torchlap::detail
