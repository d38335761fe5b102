#pragma once

#include <functional>

namespace torchlap::detail {

/// Calls `run`, and returns whether it ran code from torch.compile outside any kernel. Where that
/// code calls one of libtorch's attention kernels, this thread's choice is marked as passed over.
bool runs_compiled_code(const std::function<void()>& run);

}  // namespace torchlap::detail
