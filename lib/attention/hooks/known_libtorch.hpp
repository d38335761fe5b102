#pragma once

#include <c10/core/DispatchKey.h>

#include <atomic>
#include <span>

namespace torchlap::attention::detail {

/// The newest libtorch 2.x against whose insides the hooks were tested. Tests lower it.
inline std::atomic<int> newest_known_minor = 16;

/// The hooks on packages and on the fused layer restate what libtorch does there, which neither the
/// compiler nor the dispatcher can hold them to. On any later libtorch they leave those calls
/// alone.
bool is_known_libtorch();

/// A hook takes the place of an operator's kernels at `keys`, and calls its general one for
/// `native`. Throws Unsupported if a libtorch that is not known has kernels of its own there.
void require_free_keys(const char* operator_name, std::span<const c10::DispatchKey> keys);

}  // namespace torchlap::attention::detail
