#pragma once

#include <string>
#include <vector>

// libtorch's process-wide switches, which choose its kernels for every backend alike.
namespace torchlap::detail {

/// Each switch's value, in a fixed order.
using Switches = std::vector<int>;

Switches read_switches();

/// Puts back each switch that went from `before` to `applied` and is still so. Returns their names.
std::vector<std::string> restore_switches(const Switches& before, const Switches& applied);

}  // namespace torchlap::detail
