#include "report/charts/drawing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/unicode.hpp"

namespace torchlap::detail {
namespace {

std::vector<std::string_view> characters_of(std::string_view text) {
  std::vector<std::string_view> characters;
  for (; !text.empty(); text.remove_prefix(characters.back().size())) {
    characters.push_back(text.substr(0, decode_utf8(text).bytes));
  }
  return characters;
}

/// In units of the font's size.
double advance_of(std::string_view character) {
  const auto among = [&](std::string_view set) {
    return set.find(character) != std::string_view::npos;
  };
  if (character.size() > 1) {
    return display_width(character) == 2 ? 1.1 : 0.7;
  }
  if (among(" .,:;'|/\\ijlIJ")) {
    return 0.32;
  }
  if (among("frt()[]-!")) {
    return 0.4;
  }
  if (among("mwMW%@=+<>#&~^")) {
    return 0.93;
  }
  return character[0] >= 'A' && character[0] <= 'Z' ? 0.74 : character[0] >= 'a' ? 0.61 : 0.64;
}

}  // namespace

double text_width(std::string_view text, double size) {
  const std::string line = printable(text);
  double width = 0;
  for (const std::string_view character : characters_of(line)) {
    width += advance_of(character);
  }
  return width * size;
}

std::string Label::shown() const {
  std::string line = printable(text);
  const double scale = size * (bold ? 1.13 : 1);
  if (text_width(line, scale) <= room + 0.01) {
    return line;
  }
  const std::vector<std::string_view> characters = characters_of(line);
  std::array<std::string, 2> ends;
  double used = text_width("...", scale);
  for (std::size_t i = 0; i < characters.size(); ++i) {
    const std::string_view next = characters[i % 2 == 0 ? i / 2 : characters.size() - 1 - i / 2];
    used += advance_of(next) * scale;
    if (used > room) {
      break;
    }
    ends.at(i % 2).insert(i % 2 == 0 ? ends[0].size() : 0, next);
  }
  return fmt::format("{}...{}", ends[0], ends[1]);
}

}  // namespace torchlap::detail
