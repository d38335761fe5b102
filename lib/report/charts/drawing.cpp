#include "report/charts/drawing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/files.hpp"
#include "core/unicode.hpp"
#include "report/xml.hpp"

namespace torchlap::detail {
namespace {

constexpr std::string_view kSvgOpening =
    R"(<svg xmlns="http://www.w3.org/2000/svg" class="torchlap")";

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

std::string svg_of(const Box& box) {
  return fmt::format(
      R"(<rect x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}" fill="#{:06x}">{}</rect>)",
      std::min(box.corner.x, box.opposite.x), std::min(box.corner.y, box.opposite.y),
      std::abs(box.opposite.x - box.corner.x), std::abs(box.opposite.y - box.corner.y), box.colour,
      box.hint.empty() ? "" : fmt::format("<title>{}</title>", xml_text(box.hint)));
}

std::string svg_of(const Stroke& stroke) {
  std::string points;
  for (const Point& point : stroke.points) {
    points += fmt::format("{:.1f},{:.1f} ", point.x, point.y);
  }
  return fmt::format(
      R"(<polyline points="{}" fill="none" stroke="#{:06x}" stroke-width="{}" stroke-linejoin="round"/>)",
      points, stroke.colour, stroke.width);
}

std::string svg_of(const Dots& dots) {
  std::string svg =
      fmt::format(R"(<g fill="#{:06x}" fill-opacity="{}">)", dots.colour, dots.opacity);
  for (const Point& centre : dots.centres) {
    svg +=
        fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"/>)", centre.x, centre.y, dots.radius);
  }
  return svg + "</g>";
}

std::string svg_of(const Label& label) {
  constexpr std::array kAnchors{"", R"( text-anchor="middle")", R"( text-anchor="end")"};
  const std::string shown = label.shown();
  return fmt::format(
      R"(<text x="{:.1f}" y="{:.1f}" font-size="{}" fill="#{:06x}"{}{}>{}{}</text>)", label.at.x,
      label.baseline(), label.size, label.colour,
      kAnchors.at(static_cast<std::size_t>(label.anchor)),
      label.bold ? R"( font-weight="bold")" : "", xml_text(shown),
      shown == label.text ? "" : fmt::format("<title>{}</title>", xml_text(label.text)));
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

std::string to_svg(const Drawing& drawing) {
  std::string svg = fmt::format(
      R"({0} role="img" aria-label="{3}" width="{1:.0f}" height="{2:.0f}" viewBox="0 0 {1:.0f} {2:.0f}" )"
      R"(font-family="Helvetica, Arial, sans-serif"><rect width="100%" height="100%" fill="#fff"/>)",
      kSvgOpening, drawing.width, drawing.height, xml_text(drawing.title));
  for (const Shape& shape : drawing.shapes) {
    svg += '\n';
    svg += std::visit([](const auto& held) { return svg_of(held); }, shape);
  }
  return svg + "\n</svg>\n";
}

void save_chart(const Drawing& drawing, const fs::path& folder, const std::string& name) {
  write_file(folder / (name + ".svg"), to_svg(drawing));
  if (const auto png = to_png(drawing)) {
    write_file(folder / (name + ".png"), *png);
  }
}

void remove_chart(const fs::path& folder, const std::string& name) {
  const fs::path svg = folder / (name + ".svg");
  std::error_code ignored;
  if (fs::is_regular_file(svg, ignored) && read_bytes(svg).starts_with(kSvgOpening)) {
    fs::remove(folder / (name + ".png"), ignored);
    fs::remove(svg, ignored);
  }
}

}  // namespace torchlap::detail
