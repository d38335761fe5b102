#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace torchlap::detail {

/// False in a build without Cairo.
bool can_encode_png();

/// The bytes of a PNG file. `rgb` holds three bytes a pixel, row by row. Throws Error.
std::string encode_png(std::span<const std::uint8_t> rgb, int width, int height);

}  // namespace torchlap::detail
