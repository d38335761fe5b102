#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "models/qwen_image/layers.hpp"

namespace torchlap::models::qwen_image {

/// The defaults are Qwen-Image's.
struct VaeConfig {
  std::int64_t base_width = 96;
  std::int64_t latent_channels = 16;
  /// Each level's width over `base_width`, from the full resolution down.
  std::vector<std::int64_t> multipliers{1, 2, 4, 4};
  /// The decoder has one more on each level.
  std::int64_t residual_blocks = 2;
  std::vector<double> latent_mean{-0.7571, -0.7089, -0.9113, 0.1075,  -0.1745, 0.9653,
                                  -0.1517, 1.5508,  0.4134,  -0.0715, 0.5517,  -0.3632,
                                  -0.1922, -0.9497, 0.2503,  -0.2921};
  std::vector<double> latent_deviation{2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708,
                                       2.6052, 2.0743, 3.2687, 2.1526, 2.8652, 1.5579,
                                       1.6382, 1.1253, 2.8251, 1.9160};

  /// Pixels along the side of one latent pixel.
  std::int64_t scale() const { return std::int64_t{1} << (multipliers.size() - 1); }
};

/// The decoder of Qwen-Image's video VAE, for a single frame.
class VaeDecoder {
 public:
  /// Takes and gives [batch, height, width, channels].
  using Layer = std::function<at::Tensor(const at::Tensor&)>;

  VaeDecoder(const VaeConfig& config, Weights& weights);

  /// From normalised latents [batch, height, width, channels], RGB images in [0, 1], laid out
  /// alike.
  at::Tensor decode(const at::Tensor& latents) const;

 private:
  std::vector<Layer> layers_;
};

}  // namespace torchlap::models::qwen_image
