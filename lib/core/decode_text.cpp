#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <cstdint>

#include "core/files.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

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

std::string decode_text(std::string_view bytes, const std::string& source) {
  const bool is_utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  std::string text =
      is_utf16 ? without_marks(from_utf16(std::string(bytes), source)) : without_marks(bytes);
  require_utf8(text, source);
  return text;
}

}  // namespace torchlap::detail
