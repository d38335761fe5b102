#pragma once

#include <functional>

namespace torchlap::detail {

/// Calls `run`, and says whether autograd computed gradients in it. A kernel's part in those is in
/// none of its calls.
bool runs_backward_pass(const std::function<void()>& run);

}  // namespace torchlap::detail
