#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "torchlap/core/text.hpp"

#include "torchlap/export.hpp"

namespace torchlap::detail {

inline constexpr char32_t kReplacementCharacter = 0xFFFD;

struct CodePoint {
  char32_t value;
  std::size_t bytes;
  bool valid;
};

/// The first character of a non-empty text. A broken sequence gives U+FFFD and its longest
/// well-formed start, as Unicode recommends.
TORCHLAP_API CodePoint decode_utf8(std::string_view text);
TORCHLAP_API void append_utf8(std::string& text, char32_t code);

/// A file's bytes as UTF-8 with "\n" line ends. They are UTF-16 if they begin with its byte-order
/// mark, and otherwise UTF-8. Throws InputError that names `source` and the line.
TORCHLAP_API std::string decode_text(std::string_view bytes, const std::string& source);

/// The text with broken sequences replaced by U+FFFD.
TORCHLAP_API std::string valid_utf8(std::string_view text);
/// The text with a plain space for each no-break, thin or wide one, and without the characters that
/// have no width, such as U+200B.
TORCHLAP_API std::string plain_spaces(std::string_view text);
/// Terminal columns that the text takes.
TORCHLAP_API std::size_t display_width(std::string_view text);

}  // namespace torchlap::detail
