#include "core/unicode.hpp"

#include <fmt/format.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/text_form.hpp"

namespace torchlap {
namespace detail {
namespace {

bool is_control(char32_t c) {
  const bool reorders_text = (c >= 0x2028 && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
  return c < 0x20 || (c >= 0x7F && c <= 0x9F) || reorders_text || c == 0xFFFE || c == 0xFFFF;
}

std::size_t columns_of(char32_t c) {
  const auto code = static_cast<UChar32>(c);
  if ((U_GET_GC_MASK(code) & (U_GC_MN_MASK | U_GC_ME_MASK | U_GC_CF_MASK)) != 0) {
    return 0;
  }
  const std::int32_t width = u_getIntPropertyValue(code, UCHAR_EAST_ASIAN_WIDTH);
  return width == U_EA_WIDE || width == U_EA_FULLWIDTH ? 2 : 1;
}

template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const CodePoint code = decode_utf8(text);
    visit(code.value);
    text.remove_prefix(code.bytes);
  }
}

}  // namespace

CodePoint decode_utf8(std::string_view text) {
  const auto length = static_cast<std::int32_t>(std::min<std::size_t>(text.size(), U8_MAX_LENGTH));
  std::int32_t end = 0;
  UChar32 code = 0;
  U8_NEXT(text.data(), end, length, code);  // NOLINT(bugprone-inc-dec-in-conditions): ICU's macro
  return {code < 0 ? kReplacementCharacter : static_cast<char32_t>(code),
          static_cast<std::size_t>(end), code >= 0};
}

void append_utf8(std::string& text, char32_t code) {
  std::array<char, U8_MAX_LENGTH> bytes{};
  std::size_t length = 0;
  U8_APPEND_UNSAFE(bytes, length, code);
  text.append(bytes.data(), length);
}

std::string valid_utf8(std::string_view text) {
  std::string valid;
  for_each_character(text, [&](char32_t c) { append_utf8(valid, c); });
  return valid;
}

std::string plain_spaces(std::string_view text) {
  std::string plain;
  for_each_character(text, [&](char32_t c) {
    const auto code = static_cast<UChar32>(c);
    if (c < 0x80) {
      plain += static_cast<char>(c);
    } else if (u_isUWhiteSpace(code) != 0) {
      plain += ' ';
    } else if (u_hasBinaryProperty(code, UCHAR_DEFAULT_IGNORABLE_CODE_POINT) == 0) {
      append_utf8(plain, c);
    }
  });
  return plain;
}

std::size_t display_width(std::string_view text) {
  std::size_t width = 0;
  for_each_character(text, [&](char32_t c) { width += columns_of(c); });
  return width;
}

}  // namespace detail

std::string printable(std::string_view text) {
  std::string line;
  detail::for_each_character(text, [&](char32_t c) {
    if (c == '\n') {
      line += "\\n";
    } else if (c == '\t') {
      line += "\\t";
    } else if (detail::is_control(c)) {
      line += fmt::format("\\u{:04x}", static_cast<std::uint32_t>(c));
    } else {
      detail::append_utf8(line, c);
    }
  });
  return line;
}

std::string shorten(std::string_view text, std::size_t width) {
  if (detail::display_width(text) <= width) {
    return std::string(text);
  }
  std::string start;
  std::size_t used = 3;
  detail::for_each_character(text, [&](char32_t c) {
    used += detail::columns_of(c);
    if (used <= width) {
      detail::append_utf8(start, c);
    }
  });
  return start + "...";
}

}  // namespace torchlap
