#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "torchlap/export.hpp"

namespace torchlap::detail {

/// The bytes of a PNG file. `rgb` holds three bytes a pixel, row by row. Throws Error, also
/// in a build without Cairo.
TORCHLAP_API std::string encode_png(std::span<const std::uint8_t> rgb, int width, int height);

}  // namespace torchlap::detail
