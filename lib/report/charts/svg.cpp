#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/files.hpp"
#include "report/charts/drawing.hpp"
#include "report/xml.hpp"

namespace torchlap::detail {
namespace {

/// How a chart of ours begins.
constexpr std::string_view kSvgOpening =
    R"(<svg xmlns="http://www.w3.org/2000/svg" class="torchlap")";

using Attributes = std::initializer_list<std::pair<const char*, std::string>>;

pugi::xml_node add_element(pugi::xml_node parent, const char* name, Attributes attributes) {
  const pugi::xml_node element = parent.append_child(name);
  for (const auto& [attribute, value] : attributes) {
    set_attribute(element, attribute, value);
  }
  return element;
}

std::string svg_number(double value, int decimals = 1) {
  return fmt::format("{:.{}f}", value, decimals);
}
std::string svg_colour(std::uint32_t colour) { return fmt::format("#{:06x}", colour); }

void add_shape(pugi::xml_node svg, const Box& box) {
  pugi::xml_node rect =
      add_element(svg, "rect",
                  {{"x", svg_number(std::min(box.corner.x, box.opposite.x), 2)},
                   {"y", svg_number(std::min(box.corner.y, box.opposite.y), 2)},
                   {"width", svg_number(std::abs(box.opposite.x - box.corner.x), 2)},
                   {"height", svg_number(std::abs(box.opposite.y - box.corner.y), 2)},
                   {"fill", svg_colour(box.colour)}});
  if (!box.hint.empty()) {
    append_text(rect.append_child("title"), box.hint);
  }
}

void add_shape(pugi::xml_node svg, const Stroke& stroke) {
  std::string points;
  for (const Point& point : stroke.points) {
    points += fmt::format("{:.1f},{:.1f} ", point.x, point.y);
  }
  add_element(svg, "polyline",
              {{"points", points},
               {"fill", "none"},
               {"stroke", svg_colour(stroke.colour)},
               {"stroke-width", fmt::to_string(stroke.width)},
               {"stroke-linejoin", "round"}});
}

void add_shape(pugi::xml_node svg, const Dots& dots) {
  const pugi::xml_node group = add_element(
      svg, "g",
      {{"fill", svg_colour(dots.colour)}, {"fill-opacity", fmt::to_string(dots.opacity)}});
  for (const Point& centre : dots.centres) {
    add_element(group, "circle",
                {{"cx", svg_number(centre.x)},
                 {"cy", svg_number(centre.y)},
                 {"r", fmt::to_string(dots.radius)}});
  }
}

void add_shape(pugi::xml_node svg, const Label& label) {
  pugi::xml_node text = add_element(svg, "text",
                                    {{"x", svg_number(label.at.x)},
                                     {"y", svg_number(label.baseline())},
                                     {"font-size", fmt::to_string(label.size)},
                                     {"fill", svg_colour(label.colour)}});
  if (label.anchor != Anchor::start) {
    set_attribute(text, "text-anchor", label.anchor == Anchor::middle ? "middle" : "end");
  }
  if (label.bold) {
    set_attribute(text, "font-weight", "bold");
  }
  const std::string shown = label.shown();
  append_text(text, shown);
  if (shown != label.text) {
    append_text(text.append_child("title"), label.text);
  }
}

}  // namespace

std::string to_svg(const Drawing& drawing) {
  const pugi::xml_document document;
  const pugi::xml_node svg =
      add_element(document.root(), "svg",
                  {{"xmlns", "http://www.w3.org/2000/svg"},
                   {"class", "torchlap"},
                   {"role", "img"},
                   {"aria-label", drawing.title},
                   {"width", svg_number(drawing.width, 0)},
                   {"height", svg_number(drawing.height, 0)},
                   {"viewBox", fmt::format("0 0 {:.0f} {:.0f}", drawing.width, drawing.height)},
                   {"font-family", "Helvetica, Arial, sans-serif"}});
  add_element(svg, "rect", {{"width", "100%"}, {"height", "100%"}, {"fill", "#fff"}});
  for (const Shape& shape : drawing.shapes) {
    std::visit([&](const auto& held) { add_shape(svg, held); }, shape);
  }
  return to_xml(svg, pugi::format_raw) + '\n';
}

void save_chart(const Drawing& drawing, const fs::path& folder, const std::string& name) {
  write_file(folder / (name + ".svg"), to_svg(drawing));
  if (const auto png = to_png(drawing)) {
    write_file(folder / (name + ".png"), *png);
  }
}

bool is_our_svg(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && read_bytes(path).starts_with(kSvgOpening);
}

void remove_chart(const fs::path& folder, const std::string& name) {
  const fs::path svg = folder / (name + ".svg");
  std::error_code ignored;
  if (is_our_svg(svg)) {
    fs::remove(folder / (name + ".png"), ignored);
    fs::remove(svg, ignored);
  }
}

}  // namespace torchlap::detail
