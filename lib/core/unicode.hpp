#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace torchlap::detail {

inline constexpr char32_t kReplacementCharacter = 0xFFFD;

struct CodePoint {
  char32_t value;
  std::size_t bytes;
  bool valid;
};

/// The first character of a non-empty text. A broken sequence gives U+FFFD and its longest
/// well-formed start, as Unicode recommends.
CodePoint decode_utf8(std::string_view text);
void append_utf8(std::string& text, char32_t code);

/// The text with broken sequences replaced by U+FFFD.
std::string valid_utf8(std::string_view text);
/// One line of valid text that cannot steer a terminal: control characters become escapes.
std::string printable(std::string_view text);
/// Terminal columns that the text takes.
std::size_t display_width(std::string_view text);
/// The text, cut to `width` columns with "..." when it is longer.
std::string shorten(std::string_view text, std::size_t width);

}  // namespace torchlap::detail
