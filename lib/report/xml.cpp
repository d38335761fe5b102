#include "report/xml.hpp"

#include <fmt/format.h>

#include "core/unicode.hpp"

namespace torchlap::detail {

std::string xml_text(std::string_view text) {
  const std::string line = printable(text);
  std::string escaped;
  for (std::string_view rest = line; !rest.empty();) {
    const CodePoint code = decode_utf8(rest);
    if (std::u32string_view(U"<>&\"'").find(code.value) != std::u32string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<unsigned>(code.value));
    } else {
      // XML has no way to write these two.
      append_utf8(escaped, code.value == 0xFFFE || code.value == 0xFFFF ? kReplacementCharacter
                                                                        : code.value);
    }
    rest.remove_prefix(code.bytes);
  }
  return escaped;
}

}  // namespace torchlap::detail
