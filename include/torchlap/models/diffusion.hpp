#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "torchlap/run/pipeline.hpp"

#include "torchlap/export.hpp"

namespace torchlap::models {

/// The weights of `diffusion_pipeline`, and where its images go.
struct DiffusionOptions {
  /// A diffusers folder or a hub name; or, with seeded weights, "small" or the real size, "full".
  std::string model = "small";
  /// When set, each cell's images are written here as PNG files.
  std::filesystem::path image_folder{};
};

/// Qwen-Image, which makes one image for each prompt of a workload.
///
/// Parameters: `width` and `height` (512), `steps` (30), `batch` (so many images, from the prompts
/// in turn), and for true CFG `negative_prompt` with `cfg_scale` (4). Stages: `encode`, `denoise`,
/// `denoise/step` and `decode`. Outputs: `latents` [batch, tokens, channels], and `images` [batch,
/// height, width, RGB] in [0, 1]. A backend's kernel runs the transformer's attention, and not that
/// of the text encoder or the VAE.
///
/// Its `load` throws InputError for a bad folder or workload, and for a model that cannot fit in
/// memory, before any weights are read or downloaded.
TORCHLAP_API std::shared_ptr<Pipeline> diffusion_pipeline(DiffusionOptions options = {});

}  // namespace torchlap::models
