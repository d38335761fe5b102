#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "torchlap/export.hpp"

// For programs that print names, prompts or messages which came from elsewhere.
namespace torchlap {

/// Any bytes as one line of valid UTF-8 that cannot steer a terminal: control characters become
/// escapes.
TORCHLAP_API std::string printable(std::string_view text);
/// The text, cut to `width` terminal columns with "..." when it is longer.
TORCHLAP_API std::string shorten(std::string_view text, std::size_t width);
/// A backend's name as results have it: with "***" for the value of each part whose name is that of
/// a secret, such as `env.HF_TOKEN`.
TORCHLAP_API std::string without_secrets(std::string_view backend);

}  // namespace torchlap
