#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "models/decoder/decoder.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::models {

/// The decoder recorded as graphs, for steps of some sizes. Each graph runs from one attention call
/// to the next. Attention stays outside, since its shapes change at every step and any kernel may
/// be in force.
class DecodeGraphs {
 public:
  /// Work on a layer's queries, keys and values, which is recorded with the graph that makes them.
  using Store = std::function<void(std::int64_t layer, const at::Tensor& qkv)>;

  /// A step's tokens are rounded up to one of `sizes`. Throws what `capture` throws.
  DecodeGraphs(const Decoder& decoder, const std::vector<std::int64_t>& sizes,
               const GraphCapturer& capture, const Store& store = {});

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

  static void run_piece(const Decoder& decoder, const Bucket& bucket, std::int64_t piece,
                        const Store& store);

  std::map<std::int64_t, Bucket> buckets_;
};

/// 1, 2, 4 and so on, up to the first that is at least `most`.
std::vector<std::int64_t> powers_of_two(std::int64_t most);

}  // namespace torchlap::models
