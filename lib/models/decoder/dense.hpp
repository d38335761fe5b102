#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "models/decoder/decode_graphs.hpp"
#include "models/decoder/decoder.hpp"
#include "models/tokenizer/tokenizer.hpp"

namespace torchlap::models {

enum class Padding : std::uint8_t { left, right };

/// Sequences padded to one length. Its tensors are on the CPU.
struct PaddedBatch {
  at::Tensor tokens;     ///< int64 [batch, length]
  at::Tensor positions;  ///< int64 [batch, length]
  at::Tensor valid;      ///< bool [batch, length]; undefined when nothing is padding
};

/// Throws InputError.
void require_in_vocabulary(const Tokens& tokens, const DecoderConfig& config);

/// Throws InputError for a token outside the vocabulary.
PaddedBatch pad(const std::vector<Tokens>& sequences, Padding side, const DecoderConfig& config);

/// The bytes of keys and values of one token, over all layers.
std::int64_t cache_bytes_per_token(const Decoder& decoder);

/// The bytes of keys and values that all of a sequence's decode steps attend to, within any window.
double attended_cache_bytes(const Decoder& decoder, std::int64_t prompt_tokens,
                            std::int64_t new_tokens);

/// Keys and values of a padded batch: by layer, [batch, 2 * kv_heads, capacity, head_dim].
using DenseCache = std::vector<at::Tensor>;
/// Throws InputError if it cannot fit in memory.
DenseCache make_dense_cache(const Decoder& decoder, std::int64_t batch, std::int64_t capacity);

/// Which columns of a padded batch a step computes.
struct DenseSpan {
  std::int64_t batch = 1;
  /// The columns before it, which are in the cache.
  std::int64_t start = 0;
  std::int64_t length = 1;
  /// On the CPU: bool [batch, start + length], or undefined when nothing is padding.
  at::Tensor valid{};
  /// Whether the span's keys and values are in the cache by the time of each attention call.
  bool is_stored = false;
};

/// Plans a step's attention on this thread's kernel. With an empty cache nothing is stored.
LayerAttention dense_attention(const Decoder& decoder, const DenseSpan& span,
                               const DenseCache& cache);

/// Decodes one column of a padded batch from graphs, which also store its keys and values.
class DenseGraphs {
 public:
  /// It writes over the cache's first column. Throws what `capture` throws.
  DenseGraphs(const Decoder& decoder, const DenseCache& cache, const GraphCapturer& capture);

  /// As `Decoder::forward`. The result is valid until the next call.
  at::Tensor forward(const Step& step, std::int64_t column) const;

 private:
  /// int64 [1] on the device, since a graph's arguments cannot change.
  at::Tensor column_;
  DecodeGraphs graphs_;
};

/// The last hidden state, [batch, length, width], with no cache. Padding gets finite values.
at::Tensor last_hidden_state(const Decoder& decoder, const PaddedBatch& batch);

}  // namespace torchlap::models
