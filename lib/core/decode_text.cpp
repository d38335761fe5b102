#include <fmt/format.h>
#include <unicode/ucsdet.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <span>

#include "core/text_form.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// UTF-16 if ICU sees it. Its other guesses would misread good UTF-8, and take UTF-16 lines of one
/// letter for UTF-32.
std::string unicode_encoding_of(std::string_view bytes) {
  constexpr std::int32_t kConfidenceWithNoEvidence = 10;
  bytes = bytes.substr(0, 4096);
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&status));
  ucsdet_setText(detector.getAlias(), bytes.data(), static_cast<std::int32_t>(bytes.size()),
                 &status);
  std::int32_t count = 0;
  const UCharsetMatch** matches = ucsdet_detectAll(detector.getAlias(), &count, &status);
  for (const UCharsetMatch* match : std::span(matches, count)) {
    const std::string_view name = ucsdet_getName(match, &status);
    if (name.starts_with("UTF-16") &&
        ucsdet_getConfidence(match, &status) > kConfidenceWithNoEvidence) {
      return std::string(name);
    }
  }
  return "UTF-8";
}

void require_utf8(std::string_view text, const std::string& source) {
  for (std::size_t at = 0; at < text.size();) {
    const CodePoint code = decode_utf8(text.substr(at));
    if (!code.valid || code.value == 0) {
      throw InputError(fmt::format("{}:{}: byte 0x{:02x} is not UTF-8 text; save the file as UTF-8",
                                   source, std::ranges::count(text.substr(0, at), '\n') + 1,
                                   static_cast<unsigned char>(text[at])));
    }
    at += code.bytes;
  }
}

/// As a text editor shows it: no byte-order mark, no Ctrl-Z from a DOS tool, one kind of line end.
std::string without_marks(std::string_view utf8) {
  while (utf8.starts_with(kByteOrderMark)) {
    utf8.remove_prefix(kByteOrderMark.size());
  }
  if (utf8.ends_with('\x1A')) {
    utf8.remove_suffix(1);
  }

  std::string text;
  text.reserve(utf8.size());
  for (std::size_t i = 0; i < utf8.size(); ++i) {
    if (utf8[i] != '\r') {
      text += utf8[i];
    } else if (i + 1 == utf8.size() || utf8[i + 1] != '\n') {
      text += '\n';
    }
  }
  return text;
}

std::string as_utf8(std::string_view bytes, const std::string& encoding) {
  std::string converted;
  icu::UnicodeString(bytes.data(), static_cast<std::int32_t>(bytes.size()), encoding.c_str())
      .toUTF8String(converted);
  return converted;
}

}  // namespace

std::string decode_text(std::string_view bytes, const std::string& source) {
  const std::string encoding = unicode_encoding_of(bytes);
  std::string converted;
  if (encoding != "UTF-8") {
    if (bytes.size() % 2 != 0) {
      throw InputError(source + ": the UTF-16 text ends in the middle of a character");
    }
    bytes = converted = as_utf8(bytes, encoding);
  }
  std::string text = without_marks(bytes);
  require_utf8(text, source);
  return text;
}

TextForm text_form_of(std::string_view bytes) {
  TextForm form{.encoding = unicode_encoding_of(bytes)};
  const std::string text = as_utf8(bytes, form.encoding);
  form.byte_order_mark = text.starts_with(kByteOrderMark);
  if (const auto end = text.find_last_of("\r\n"); end != std::string::npos) {
    const bool is_pair = std::string_view(text).substr(0, end + 1).ends_with("\r\n");
    form.line_end = is_pair ? "\r\n" : text.substr(end, 1);
  }
  return form;
}

std::string encode_text(std::string_view text, const TextForm& form) {
  const icu::UnicodeString unicode = icu::UnicodeString::fromUTF8(
      std::string(form.byte_order_mark ? kByteOrderMark : "").append(text));
  const char* encoding = form.encoding.c_str();
  std::string bytes(unicode.extract(0, unicode.length(), nullptr, 0, encoding), '\0');
  unicode.extract(0, unicode.length(), bytes.data(), static_cast<std::uint32_t>(bytes.size()),
                  encoding);
  return bytes;
}

}  // namespace torchlap::detail
