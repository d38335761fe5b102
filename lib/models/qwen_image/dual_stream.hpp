#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>

#include <array>
#include "models/qwen_image/layers.hpp"
#include "torchlap/attention/kernel.hpp"

namespace torchlap::models::qwen_image {

/// What the blocks of one forward pass have in common.
struct JointAttention {
  /// Planned for [batch, text + image tokens, heads, head_dim].
  attention::Attend attend;
  /// Complex [text + image tokens, 1, head_dim / 2].
  at::Tensor rotations;
};

/// Normalises each token, and applies `scale` and `shift` [width] in the same pass.
at::Tensor modulate(const at::Tensor& tokens, const at::Tensor& scale, const at::Tensor& shift);

/// One block of the transformer. Text and image have weights of their own, and meet in attention.
class DualStreamBlock {
 public:
  /// The last block leaves the text as it is, since nothing reads it afterwards.
  DualStreamBlock(Weights& weights, const std::string& name, std::int64_t heads,
                  std::int64_t head_dim, bool last);

  /// From the steps' embeddings [steps, width], the block's modulation in each step:
  /// [steps, text and image, attention and MLP, shift and scale and gate, width].
  at::Tensor modulations(const at::Tensor& times) const;

  /// Updates `text` and `image` [batch, tokens, width] in place. `modulation` is one step's.
  void forward(at::Tensor& text, at::Tensor& image, const at::Tensor& modulation,
               const JointAttention& joint) const;

 private:
  struct Stream {
    Linear modulation;
    Linear qkv;
    /// [query and key, 1, 1, 1, head_dim]
    at::Tensor qk_scale;
    Linear out;
    Linear up;
    Linear down;
    std::array<const char*, 5> names;

    void project(const at::Tensor& tokens, const at::Tensor& modulation,
                 const at::Tensor& into) const;
    void update(at::Tensor& tokens, const at::Tensor& attended, const at::Tensor& modulation) const;
  };

  std::int64_t heads_;
  std::int64_t head_dim_;
  bool last_;
  Stream text_;
  Stream image_;
};

}  // namespace torchlap::models::qwen_image
