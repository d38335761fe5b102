#pragma once

#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include "support/catch.hpp"
#include "timing/device_ops.hpp"

namespace torchlap::testing {

/// False on the CUDA stand-in.
inline bool kernels_compute() { return ::dlsym(RTLD_DEFAULT, "cuda_stand_in_counts") == nullptr; }

/// The last one, so that with several nothing passes by assuming device 0. Skips the test if there
/// is none.
inline at::Device last_gpu() {
  if (const std::string absence = detail::cuda_absence(); !absence.empty()) {
    SKIP(absence);
  }
  return {at::kCUDA,
          static_cast<c10::DeviceIndex>(c10::impl::VirtualGuardImpl(at::kCUDA).deviceCount() - 1)};
}

/// The same, for a test of values.
inline at::Device real_gpu() {
  if (!kernels_compute()) {
    SKIP("the stand-in computes nothing");
  }
  return last_gpu();
}

}  // namespace torchlap::testing
