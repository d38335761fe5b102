#pragma once

#include "run/bound_cell.hpp"

namespace torchlap::detail {

bool differs_in_kernel_alone(const Backend& a, const Backend& b);

/// Why `other`'s kernel cannot stand in for the baseline's within a run, or "". Both have run.
std::string why_unmixable(const BoundCell& baseline, const BoundCell& other,
                          const TimingSetup& timing);

}  // namespace torchlap::detail
