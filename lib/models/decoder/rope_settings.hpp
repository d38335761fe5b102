#pragma once

#include "models/decoder/config.hpp"
#include "models/decoder/settings.hpp"

namespace torchlap::models {

/// Fills in the RoPE of a config that has its family, head size and context, which YaRN may
/// lengthen. Throws InputError.
void read_rope_settings(const Settings& settings, DecoderConfig& config);

}  // namespace torchlap::models
