#pragma once

#include <cstdint>
#include <string>

namespace torchlap::attention::detail {

/// Sends the attention calls of every loaded AOTInductor package through the calling thread's
/// Scope, and those of every package that libtorch loads later. It costs next to nothing unless a
/// library was loaded since the last call.
void hook_packages();

/// Why some loaded package's attention cannot reach a kernel, or "".
std::string why_package_is_unhooked();

/// Whether some loaded package may compute attention that no kernel can take: by an operator that
/// is not hooked, or in its own compiled code.
bool package_may_hide_attention();

/// How many attention calls packages have made so far on threads that had no Scope.
std::int64_t package_calls_without_scope();

}  // namespace torchlap::attention::detail
