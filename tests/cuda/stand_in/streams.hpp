#pragma once

#include <cuda_runtime_api.h>

#include "clocks.hpp"

// CUDA's headers leave its handles opaque, so the stand-in defines them.
// NOLINTBEGIN(readability-identifier-naming)
struct CUstream_st {
  /// Whether it takes turns with the legacy stream.
  bool is_blocking = true;
  int priority = 0;
  stand_in::Queue queue{};
  /// The capture that it last joined.
  unsigned long long capture = 0;
};

struct CUevent_st {
  unsigned flags = 0;
  /// Null until it is recorded outside a capture.
  std::shared_ptr<stand_in::Mark> mark{};
  /// If it was last recorded in a capture: that capture, and the stream.
  unsigned long long capture = 0;
  CUstream_st* stream = nullptr;
};
// NOLINTEND(readability-identifier-naming)

namespace stand_in {

/// What a handle stands for: it may be one of the constants for a default stream.
CUstream_st& stream_of(cudaStream_t handle);
CUstream_st& legacy_stream();

/// Queues the work, or records it if the stream is being captured. Only the first costs the host
/// time, and adds to `count`.
cudaError_t submit(cudaStream_t handle, Work work, long long* count = nullptr,
                   double cost = kLaunchCost);
/// Has the effect in its turn on the stream, unseen by clocks and counts.
void submit_unseen(cudaStream_t handle, std::function<void()> effect);

}  // namespace stand_in
