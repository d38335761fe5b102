#pragma once

#include <optional>
#include <string>

#include "run/bound_cell.hpp"

namespace torchlap::detail {

/// Why one of the cell's built-in parts took no effect, or nothing. It watches the operators of an
/// untimed run, and marks the parts that did as read. One that the pipeline has read is its own
/// affair. Throws InputError for a value that means nothing to either.
std::optional<std::string> why_part_is_unused(BoundCell& cell);

}  // namespace torchlap::detail
