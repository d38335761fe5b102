#pragma once

#include <string>

#include "run/bound_cell.hpp"

namespace torchlap::detail {

/// Why no call reached the cell's kernel. To find out, it may run the cell once more.
std::string why_kernel_is_unused(BoundCell& cell);

}  // namespace torchlap::detail
