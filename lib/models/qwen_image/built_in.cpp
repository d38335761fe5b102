#include "models/qwen_image/config.hpp"

namespace torchlap::models::qwen_image {
namespace {

Config published_config() {
  return {
      .text_encoder = {.family = Family::qwen2,
                       .vocabulary = 152064,
                       .context = 128000,
                       .layers = 28,
                       .width = 3584,
                       .mlp_width = 18944,
                       .heads = 28,
                       .kv_heads = 4,
                       .head_dim = 128,
                       .rope_theta = 1e6},
      .scheduler = {.dynamic_shift = true, .max_tokens = 8192, .max_shift = 0.9, .terminal = 0.02}};
}

/// Narrow, so that attention is a large enough share for a CPU to tell the backends apart.
Config small_config() {
  return {.text_encoder = {.family = Family::qwen2,
                           .vocabulary = 1024,
                           .context = 1024,
                           .layers = 2,
                           .width = 64,
                           .mlp_width = 256,
                           .heads = 4,
                           .kv_heads = 2,
                           .head_dim = 16,
                           .rope_theta = 1e6},
          .transformer =
              {.layers = 3, .heads = 4, .head_dim = 16, .text_width = 64, .rotary_axes = {4, 6, 6}},
          .vae = {.base_width = 8, .residual_blocks = 0},
          .scheduler = published_config().scheduler};
}

}  // namespace

std::optional<Config> built_in_config(const std::string& name) {
  if (name == "small") {
    return small_config();
  }
  if (name == "full") {
    return published_config();
  }
  return std::nullopt;
}

}  // namespace torchlap::models::qwen_image
