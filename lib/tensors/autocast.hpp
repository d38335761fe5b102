#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

namespace torchlap::detail {

/// On this thread, for the CPU or for CUDA.
inline bool autocast_is_on() {
  return !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU) ||
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA);
}

/// While it lives, operators on this thread keep the dtypes that they are given.
class NoAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autocast_dispatch_keyset};
};

}  // namespace torchlap::detail
