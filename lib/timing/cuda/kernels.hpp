#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace torchlap::detail {

/// In host memory that the device can see.
struct HoldFlags {
  /// The newest hold that the host has released.
  volatile std::uint32_t released;
  /// The newest hold that reached its limit first.
  volatile std::uint32_t timed_out;
};

// The stream must be of the current device. Both throw Error if the driver refuses.

/// Occupies every thread of the device until hold number `ticket` is released, or the limit passes.
void launch_hold(cudaStream_t stream, HoldFlags* flags, std::uint32_t ticket,
                 std::uint64_t limit_ns);
/// Occupies the stream for this long, by the GPU's own nanosecond clock.
void launch_spin(cudaStream_t stream, std::uint64_t duration_ns);

}  // namespace torchlap::detail
