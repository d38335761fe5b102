#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "torchlap/export.hpp"

// A chart is laid out once, as shapes in pixels from the top left, and then written as SVG and PNG.
namespace torchlap::detail {

/// 0xRRGGBB.
using Colour = std::uint32_t;

inline constexpr Colour kInk = 0x1F2328;
inline constexpr Colour kMutedInk = 0x59636E;
inline constexpr Colour kGridLine = 0xE4E7EB;
inline constexpr Colour kFaultInk = 0xC62828;

struct Point {
  double x = 0;
  double y = 0;
};

struct Box {
  Point corner{};
  Point opposite{};
  Colour colour = kInk;
  /// Shown under the pointer, in SVG.
  std::string hint{};
};

struct Stroke {
  std::vector<Point> points{};
  Colour colour = kInk;
  double width = 1;
};

struct Dots {
  std::vector<Point> centres{};
  Colour colour = kInk;
  double radius = 3;
  double opacity = 1;
};

enum class Anchor : std::uint8_t { start, middle, end };

struct Label {
  /// `y` is the middle of the line.
  Point at{};
  std::string text{};
  Anchor anchor = Anchor::start;
  Colour colour = kInk;
  double size = 12;
  bool bold = false;
  /// A longer text loses its middle, since names often differ only at one end.
  double room = 2000;

  /// Printable, and within `room`.
  std::string shown() const;
  double baseline() const { return at.y + size * 0.36; }
};

using Shape = std::variant<Box, Stroke, Dots, Label>;

struct Drawing {
  std::string title{};
  double width = 0;
  double height = 0;
  std::vector<Shape> shapes{};
};

/// An estimate that common sans-serif fonts stay within, as the reader's font is not known.
double text_width(std::string_view text, double size = 12);

/// One `svg` element, in which names stay text.
std::string to_svg(const Drawing& drawing);

/// False in a build without Cairo.
TORCHLAP_API bool can_draw_png();
/// The bytes of a PNG file, or nothing in a build without Cairo. Throws Error.
std::optional<std::string> to_png(const Drawing& drawing);

/// Writes NAME.svg and, where it can be drawn, NAME.png. Throws Error.
void save_chart(const Drawing& drawing, const std::filesystem::path& folder,
                const std::string& name);
/// Whether the file holds a chart that `to_svg` made.
bool is_our_svg(const std::filesystem::path& path);
/// Removes what `save_chart` wrote under this name, and no file of anyone else's.
void remove_chart(const std::filesystem::path& folder, const std::string& name);

}  // namespace torchlap::detail
