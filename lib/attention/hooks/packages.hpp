#pragma once

#include <string>

namespace torchlap::attention::detail {

/// Sends the attention calls of every loaded AOTInductor package through the calling thread's
/// Scope, and those of every package that libtorch loads later. It costs next to nothing unless a
/// library was loaded since the last call.
void hook_packages();

/// Why some loaded package's attention cannot reach a kernel, or "".
std::string why_package_is_unhooked();

}  // namespace torchlap::attention::detail
