#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "models/decoder/decoder.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::models {

/// The decoder recorded as graphs, for batches rounded up to a power of two. Each graph runs from
/// one attention call to the next. Attention stays outside, since its shapes change at every step
/// and any kernel may be in force.
class DecodeGraphs {
 public:
  using Capture = std::function<std::unique_ptr<Graph>(at::Device, const std::function<void()>&)>;

  /// Throws what `capture` throws.
  DecodeGraphs(const Decoder& decoder, std::int64_t most_tokens, const Capture& capture);

  bool covers(std::int64_t tokens) const { return buckets_.lower_bound(tokens) != buckets_.end(); }
  /// As `Decoder::forward`. The result is valid until the next call.
  at::Tensor forward(const Step& step) const;

 private:
  /// The graphs of one size, and all the memory that passes between them.
  struct Bucket {
    at::Tensor tokens;
    at::Tensor positions;
    Decoder::State state;
    at::Tensor qkv;
    at::Tensor attended;
    std::vector<std::unique_ptr<Graph>> graphs;
  };

  static void run_piece(const Decoder& decoder, const Bucket& bucket, std::int64_t piece);

  std::map<std::int64_t, Bucket> buckets_;
};

}  // namespace torchlap::models
