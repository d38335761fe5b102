#include <cairo.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numbers>

#include "core/unicode.hpp"
#include "report/charts/drawing.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

void use_colour(cairo_t* cairo, Colour colour, double opacity = 1) {
  const auto channel = [&](unsigned shift) { return ((colour >> shift) & 0xFFU) / 255.0; };
  cairo_set_source_rgba(cairo, channel(16), channel(8), channel(0), opacity);
}

void paint(cairo_t* cairo, const Box& box) {
  use_colour(cairo, box.colour);
  cairo_rectangle(cairo, box.corner.x, box.corner.y, box.opposite.x - box.corner.x,
                  box.opposite.y - box.corner.y);
  cairo_fill(cairo);
}

void paint(cairo_t* cairo, const Stroke& stroke) {
  use_colour(cairo, stroke.colour);
  cairo_set_line_width(cairo, stroke.width);
  for (const Point& point : stroke.points) {
    cairo_line_to(cairo, point.x, point.y);
  }
  cairo_stroke(cairo);
}

void paint(cairo_t* cairo, const Dots& dots) {
  use_colour(cairo, dots.colour, dots.opacity);
  for (const Point& centre : dots.centres) {
    cairo_arc(cairo, centre.x, centre.y, dots.radius, 0, 2 * std::numbers::pi);
    cairo_fill(cairo);
  }
}

/// Cairo stops drawing altogether at a Unicode noncharacter.
std::string without_noncharacters(std::string_view text) {
  std::string drawable;
  while (!text.empty()) {
    const CodePoint code = decode_utf8(text);
    const bool excluded =
        (code.value & 0xFFFEU) == 0xFFFEU || (code.value >= 0xFDD0 && code.value <= 0xFDEF);
    append_utf8(drawable, excluded ? kReplacementCharacter : code.value);
    text.remove_prefix(code.bytes);
  }
  return drawable;
}

void paint(cairo_t* cairo, const Label& label) {
  const std::string text = without_noncharacters(label.shown());
  use_colour(cairo, label.colour);
  cairo_select_font_face(cairo, "sans-serif", CAIRO_FONT_SLANT_NORMAL,
                         label.bold ? CAIRO_FONT_WEIGHT_BOLD : CAIRO_FONT_WEIGHT_NORMAL);
  cairo_set_font_size(cairo, label.size);
  cairo_text_extents_t extents{};
  cairo_text_extents(cairo, text.c_str(), &extents);
  cairo_move_to(cairo, label.at.x - extents.x_advance * static_cast<int>(label.anchor) / 2,
                label.baseline());
  cairo_show_text(cairo, text.c_str());
  cairo_new_path(cairo);
}

cairo_status_t append_bytes(void* png, const unsigned char* bytes, unsigned count) noexcept {
  try {
    static_cast<std::string*>(png)->append(bytes, bytes + count);
    return CAIRO_STATUS_SUCCESS;
  } catch (const std::bad_alloc&) {
    return CAIRO_STATUS_NO_MEMORY;
  }
}

void require_success(cairo_status_t status) {
  if (status != CAIRO_STATUS_SUCCESS) {
    throw Error(std::string("cannot draw a chart: ") + cairo_status_to_string(status));
  }
}

}  // namespace

bool can_draw_png() { return true; }

std::optional<std::string> to_png(const Drawing& drawing) {
  const double scale = png_scale(drawing.width, drawing.height);
  const auto pixels = [&](double length) { return static_cast<int>(std::ceil(length * scale)); };
  const std::unique_ptr<cairo_surface_t, decltype(&cairo_surface_destroy)> surface(
      cairo_image_surface_create(CAIRO_FORMAT_RGB24, pixels(drawing.width), pixels(drawing.height)),
      cairo_surface_destroy);
  const std::unique_ptr<cairo_t, decltype(&cairo_destroy)> cairo(cairo_create(surface.get()),
                                                                 cairo_destroy);
  const std::unique_ptr<cairo_font_options_t, decltype(&cairo_font_options_destroy)> font(
      cairo_font_options_create(), cairo_font_options_destroy);
  cairo_font_options_set_antialias(font.get(), CAIRO_ANTIALIAS_GRAY);
  cairo_font_options_set_hint_metrics(font.get(), CAIRO_HINT_METRICS_OFF);
  cairo_set_font_options(cairo.get(), font.get());
  cairo_set_line_join(cairo.get(), CAIRO_LINE_JOIN_ROUND);
  cairo_scale(cairo.get(), scale, scale);
  use_colour(cairo.get(), 0xFFFFFF);
  cairo_paint(cairo.get());
  for (const Shape& shape : drawing.shapes) {
    std::visit([&](const auto& held) { paint(cairo.get(), held); }, shape);
  }
  require_success(cairo_status(cairo.get()));
  std::string png;
  require_success(cairo_surface_write_to_png_stream(surface.get(), append_bytes, &png));
  return png;
}

}  // namespace torchlap::detail
