#include <algorithm>

#include "core/files.hpp"
#include "core/unicode.hpp"
#include "fuzz/fuzz.hpp"

namespace torchlap::fuzz {

void text(std::string_view bytes) {
  const auto is_valid = [](const std::string& made) { return detail::valid_utf8(made) == made; };
  const std::string shown = printable(bytes);
  expect(is_valid(shown));
  expect(
      std::ranges::none_of(shown, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }));
  expect(detail::display_width(shorten(shown, 10)) <= 10);

  const std::string name = detail::file_name_for(bytes);
  expect(!name.empty() && name.size() < 256 && name != "." && name != "..");
  expect(name.find_first_of(std::string_view("/\0", 2)) == std::string::npos);

  const std::string decoded = detail::decode_text(bytes, "text");
  expect(is_valid(decoded) && decoded.find('\r') == std::string::npos);
  for (const detail::Line& line : detail::nonblank_lines(decoded)) {
    expect(!line.text.empty() && is_valid(line.text));
  }
}

}  // namespace torchlap::fuzz
