#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <utility>

#include "models/decoder/config.hpp"

namespace torchlap::models {

/// Rotary position embedding.
class Rope {
 public:
  Rope(const DecoderConfig& config, at::Device device);

  /// The cosines and sines at a `Step`'s positions: [tokens, 1, rotated dimensions].
  std::pair<at::Tensor, at::Tensor> cos_sin(const at::Tensor& positions,
                                            at::ScalarType dtype) const;

 private:
  /// fp32 [rotated dimensions]. The first half is negated, which gives the sine its sign.
  at::Tensor frequencies_;
  /// Likewise, for the sequences past `short_context_`. Defined only with LongRoPE.
  at::Tensor long_frequencies_;
  std::int64_t short_context_;
  double amplitude_;
};

/// Rotates the first dimensions of [tokens, heads, head_dim] in place.
void apply_rope(const at::Tensor& heads, const at::Tensor& cos, const at::Tensor& sin);

/// What a `Step` adds to the positions of a sequence that has `length` tokens so far. LongRoPE's
/// short sequences use only the positions below its short context, so those above stand for the
/// long ones'. One step, or one graph, then serves both.
std::int64_t position_offset(const DecoderConfig& config, std::int64_t length);
/// Adds that to each row of [batch, columns], which must hold its sequence's last position.
at::Tensor offset_positions(const DecoderConfig& config, const at::Tensor& positions);

}  // namespace torchlap::models
