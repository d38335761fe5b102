#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "models/decoder/config.hpp"
#include "models/qwen_image/scheduler.hpp"
#include "models/qwen_image/transformer.hpp"
#include "models/qwen_image/vae.hpp"

namespace torchlap::models::qwen_image {

/// A token of the transformer is a square of this many latent pixels a side.
inline constexpr std::int64_t kPatch = 2;

struct Config {
  DecoderConfig text_encoder{};
  TransformerConfig transformer{};
  VaeConfig vae{};
  SchedulerConfig scheduler{};

  /// Pixels along the side of one token.
  std::int64_t token_pixels() const { return kPatch * vae.scale(); }
};

/// "small" or "full"; nothing for any other name.
std::optional<Config> built_in_config(const std::string& name);

/// The files that `read_config` reads, as paths inside a diffusers folder.
std::vector<std::string> config_files();

/// Throws InputError, also for another pipeline and for settings that this one lacks.
Config read_config(const std::filesystem::path& folder);

}  // namespace torchlap::models::qwen_image
