#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "models/batching/scheduler.hpp"
#include "models/decoder/decoder.hpp"
#include "torchlap/timing/lap.hpp"

namespace torchlap::models {

/// The keys and values in the scheduler's blocks. Copies share them.
class PagedCache {
 public:
  /// Throws InputError if it cannot fit in memory.
  PagedCache(const Decoder& decoder, std::int64_t blocks, std::int64_t block_size);

  /// Makes the schedule's copies, and plans its attention on this thread's kernel. One that does
  /// not take blocks is given gathered keys and values, in the stage "gather".
  LayerAttention attention(const Schedule& schedule, Lap& lap) const;

 private:
  const Decoder* decoder_;
  /// [layers, 2, blocks, block_size, kv_heads, head_dim]
  at::Tensor storage_;
};

}  // namespace torchlap::models
