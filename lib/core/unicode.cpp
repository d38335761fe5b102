#include "core/unicode.hpp"

#include <fmt/format.h>
#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "core/files.hpp"
#include "torchlap/core/error.hpp"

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

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string place_after(std::string_view text, const std::string& source) {
  return fmt::format("{}:{}", source, std::ranges::count(text, '\n') + 1);
}

std::string from_utf16(std::string bytes, const std::string& source) {
  // Two bytes of UTF-16 take at most three of UTF-8.
  std::string text(bytes.size() / 2 * 3, '\0');
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw Error(fmt::format("{}: cannot convert from UTF-16: {}", source, last_system_error()));
  }
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  if (unread > 0) {
    throw InputError(place_after(text, source) +
                     ": the UTF-16 text breaks off in the middle of a character");
  }
  return text;
}

void require_utf8(std::string_view text, const std::string& source) {
  for (std::size_t at = 0; at < text.size();) {
    const CodePoint code = decode_utf8(text.substr(at));
    if (code.value == 0) {
      throw InputError(place_after(text.substr(0, at), source) +
                       ": a NUL byte is not text. Remove it; or, if the file is UTF-16 with no "
                       "byte-order mark, save it as UTF-8");
    }
    if (!code.valid) {
      throw InputError(fmt::format("{}: byte 0x{:02x} is not UTF-8 text; save the file as UTF-8",
                                   place_after(text.substr(0, at), source),
                                   static_cast<unsigned char>(text[at])));
    }
    at += code.bytes;
  }
}

/// The text as an editor shows it: one kind of line end, no Ctrl-Z from a DOS tool, and no
/// byte-order mark at the start of a line, where files that were joined have theirs.
std::string without_marks(std::string_view utf8) {
  if (utf8.ends_with('\x1A')) {
    utf8.remove_suffix(1);
  }
  std::string text;
  text.reserve(utf8.size());
  while (!utf8.empty()) {
    if ((text.empty() || text.back() == '\n') && utf8.starts_with(kByteOrderMark)) {
      utf8.remove_prefix(kByteOrderMark.size());
    } else {
      text += utf8.front() == '\r' ? '\n' : utf8.front();
      utf8.remove_prefix(utf8.starts_with("\r\n") ? 2 : 1);
    }
  }
  return text;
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

std::string decode_text(std::string_view bytes, const std::string& source) {
  const bool is_utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  std::string text =
      is_utf16 ? without_marks(from_utf16(std::string(bytes), source)) : without_marks(bytes);
  require_utf8(text, source);
  return text;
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
