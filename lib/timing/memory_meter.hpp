#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>

namespace torchlap::detail {

struct MemoryUse {
  /// The most that the work had allocated at once.
  std::int64_t peak = 0;
  /// What it had not freed when it returned.
  std::int64_t held = 0;
};

/// Counts the tensor memory that `work` allocates on this thread. It leaves the allocator's own
/// statistics alone. What a nested measurement counts is not counted again.
MemoryUse measure_memory(c10::Device device, const std::function<void()>& work);

/// Whether `work` throws after an allocation has failed, whatever its exception says.
bool runs_out_of_memory(const std::function<void()>& work);

}  // namespace torchlap::detail
