#include "core/unicode.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

namespace torchlap {
namespace detail {
namespace {

constexpr std::size_t kMaxUtf8Bytes = 4;

bool is_control(char32_t c) {
  const bool reorders_text = (c >= 0x2028 && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
  return c < 0x20 || (c >= 0x7F && c <= 0x9F) || reorders_text || c == 0xFFFE || c == 0xFFFF;
}

const utf8proc_property_t& properties_of(char32_t c) {
  return *utf8proc_get_property(static_cast<utf8proc_int32_t>(c));
}

bool is_unicode_space(char32_t c) {
  const auto category = properties_of(c).category;
  return c == 0x85 || category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

std::size_t columns_of(char32_t c) {
  const utf8proc_property_t& properties = properties_of(c);
  if (properties.category == UTF8PROC_CATEGORY_MN || properties.category == UTF8PROC_CATEGORY_ME ||
      properties.category == UTF8PROC_CATEGORY_CF) {
    return 0;
  }
  return properties.charwidth == 2 ? 2 : 1;
}

/// The first character of the text, if it is well-formed.
std::optional<CodePoint> first_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  if (size <= 0) {
    return std::nullopt;
  }
  return CodePoint{static_cast<char32_t>(code), static_cast<std::size_t>(size), true};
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
  if (const auto byte = static_cast<unsigned char>(text.front()); byte < 0x80) {
    return {byte, 1, true};
  }
  if (const std::optional<CodePoint> code = first_character(text)) {
    return *code;
  }
  // The start of a broken sequence is well-formed if continuation bytes would complete it.
  std::size_t size = std::min(text.size(), kMaxUtf8Bytes - 1);
  while (size > 1 && !first_character(std::string(text.substr(0, size)) + "\x80\x80")) {
    --size;
  }
  return {kReplacementCharacter, size, false};
}

void append_utf8(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, kMaxUtf8Bytes> bytes{};
  const utf8proc_ssize_t size =
      utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

std::string valid_utf8(std::string_view text) {
  std::string valid;
  for_each_character(text, [&](char32_t c) { append_utf8(valid, c); });
  return valid;
}

std::string plain_spaces(std::string_view text) {
  std::string plain;
  for_each_character(text, [&](char32_t c) {
    if (c < 0x80) {
      plain += static_cast<char>(c);
    } else if (is_unicode_space(c)) {
      plain += ' ';
    } else if (properties_of(c).ignorable == 0) {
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
