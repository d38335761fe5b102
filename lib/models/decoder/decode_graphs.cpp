#include "models/decoder/decode_graphs.hpp"

#include <ATen/ATen.h>

namespace torchlap::models {

std::vector<std::int64_t> powers_of_two(std::int64_t most) {
  std::vector<std::int64_t> sizes;
  for (std::int64_t size = 1; size < 2 * most; size *= 2) {
    sizes.push_back(size);
  }
  return sizes;
}

DecodeGraphs::DecodeGraphs(const Decoder& decoder, const std::vector<std::int64_t>& sizes,
                           const GraphCapturer& capture, const Store& store) {
  const DecoderConfig& config = decoder.config();
  for (const std::int64_t size : sizes) {
    Bucket& bucket = buckets_[size];
    bucket.tokens = at::zeros({size}, decoder.options().dtype(at::kLong));
    bucket.positions = bucket.tokens.clone();
    bucket.state = decoder.embed(bucket.tokens, bucket.positions);
    bucket.qkv = decoder.before_attention(0, bucket.state);
    bucket.attended = at::zeros({size, config.heads * config.head_dim}, decoder.options());
    for (std::int64_t piece = 0; piece <= config.layers; ++piece) {
      const auto work = [&decoder, &bucket, piece, store] {
        run_piece(decoder, bucket, piece, store);
      };
      work();
      bucket.graphs.push_back(capture(work));
    }
  }
}

void DecodeGraphs::run_piece(const Decoder& decoder, const Bucket& bucket, std::int64_t piece,
                             const Store& store) {
  if (piece == 0) {
    const Decoder::State state = decoder.embed(bucket.tokens, bucket.positions);
    bucket.state.hidden.copy_(state.hidden);
    if (state.cos.defined()) {
      bucket.state.cos.copy_(state.cos);
      bucket.state.sin.copy_(state.sin);
    }
  } else {
    decoder.after_attention(piece - 1, bucket.state, bucket.attended);
  }
  if (piece < decoder.config().layers) {
    bucket.qkv.copy_(decoder.before_attention(piece, bucket.state));
    if (store) {
      store(piece, bucket.qkv);
    }
  } else {
    bucket.state.hidden.copy_(decoder.final_norm(bucket.state));
  }
}

at::Tensor DecodeGraphs::forward(const Step& step) const {
  const std::int64_t size = step.tokens.size(0);
  const Bucket& bucket = buckets_.lower_bound(size)->second;
  // The spare rows keep the tokens of an earlier step. They reach neither attention nor the cache.
  bucket.tokens.narrow(0, 0, size).copy_(step.tokens);
  bucket.positions.narrow(0, 0, size).copy_(step.positions);
  const at::Tensor qkv = bucket.qkv.narrow(0, 0, size);
  const at::Tensor attended = bucket.attended.narrow(0, 0, size);
  bucket.graphs[0]->replay();
  for (std::int64_t layer = 0; layer + 1 < std::ssize(bucket.graphs); ++layer) {
    attended.copy_(step.attend(layer, qkv));
    bucket.graphs[layer + 1]->replay();
  }
  return step.wanted.defined() ? bucket.state.hidden.index_select(0, step.wanted)
                               : bucket.state.hidden.narrow(0, 0, size);
}

}  // namespace torchlap::models
