#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <vector>

#include "models/qwen_image/dual_stream.hpp"

namespace torchlap::models::qwen_image {

/// The defaults are Qwen-Image's.
struct TransformerConfig {
  std::int64_t layers = 60;
  std::int64_t heads = 24;
  std::int64_t head_dim = 128;
  /// Of one token: a patch of 2x2 latent pixels.
  std::int64_t channels = 64;
  std::int64_t text_width = 3584;
  /// The shares of a head that turn with the frame, the row and the column.
  std::array<std::int64_t, 3> rotary_axes{16, 56, 56};

  std::int64_t width() const { return heads * head_dim; }
};

/// Complex [text_tokens + rows * columns, 1, head_dim / 2], on the CPU.
at::Tensor joint_rotations(const TransformerConfig& config, std::int64_t text_tokens,
                           std::int64_t rows, std::int64_t columns);

/// The sinusoids [steps, 256] of timesteps [steps] in thousandths.
at::Tensor timestep_features(const at::Tensor& timesteps);

/// Qwen-Image's dual-stream transformer. What does not depend on the latents is split from
/// `forward`, so that a run computes it once.
class ImageTransformer {
 public:
  /// For every step of a run, each with the step as its first dimension.
  struct Modulations {
    std::vector<at::Tensor> blocks;
    at::Tensor final_scale;
    at::Tensor final_shift;
  };

  /// A batch of prompts, ready for any step.
  struct Condition {
    at::Tensor text;  ///< [batch, longest, width]
    JointAttention joint;
    at::Tensor is_text;  ///< Bool [batch, longest] on the CPU: false for padding
  };

  ImageTransformer(const TransformerConfig& config, Weights& weights);

  Modulations modulations(const at::Tensor& timestep_features) const;

  /// `embeddings` [batch, longest, text_width] are padded on the right. Plans the attention on this
  /// thread's kernel, and so throws Unsupported if that cannot take it.
  Condition condition(const at::Tensor& embeddings, const std::vector<std::int64_t>& lengths,
                      const at::Tensor& rotations) const;

  /// The velocity of `latents` [batch, tokens, channels].
  at::Tensor forward(const at::Tensor& latents, const Condition& condition,
                     const Modulations& modulations, std::int64_t step) const;

 private:
  TransformerConfig config_;
  Linear time_in_;
  Linear time_out_;
  at::Tensor text_scale_;
  Linear text_in_;
  Linear image_in_;
  std::vector<DualStreamBlock> blocks_;
  std::vector<std::string> block_names_;
  Linear final_modulation_;
  Linear image_out_;
};

}  // namespace torchlap::models::qwen_image
