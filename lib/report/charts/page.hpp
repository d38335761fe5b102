#pragma once

#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "report/charts/drawing.hpp"
#include "torchlap/results/results.hpp"

// The parts that charts are made of.
namespace torchlap::detail {

inline constexpr double kPageMargin = 20;
inline constexpr Colour kBaselineColour = 0x7D8896;

/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
Colour series_colour(std::size_t index);
Colour verdict_colour(Verdict verdict);

/// The least and the greatest of some values.
struct Extent {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  void add(double value);
  bool empty() const { return low > high; }
};

/// Maps values to pixels.
struct Axis {
  /// From zero.
  static Axis linear(double high, double from, double to);
  /// A little wider than the extent.
  static Axis logarithmic(Extent extent, double from, double to);

  /// A value outside the axis is put at its end.
  double at(double value) const;
  /// Round values, at least `gap` pixels apart.
  std::vector<double> ticks(double gap) const;

  double low = 0;
  double high = 1;
  double from = 0;
  double to = 1;
  bool log = false;
};

using TickText = std::function<std::string(double)>;
/// Values in a metric's unit, without trailing zeros.
TickText ticks_in(std::string unit);

struct LegendEntry {
  std::string text;
  Colour colour;
};

/// A colour for each backend.
std::vector<LegendEntry> backend_legend(const Results& results);

/// As in "faster: 1.080x", in bold where there is a difference.
Label verdict_label(const Comparison& comparison, Point at);

/// A drawing that is filled from the top down.
class Page {
 public:
  Page(double width, const std::string& title, const std::string& subtitle);

  double right() const { return drawing_.width - kPageMargin; }
  /// Where the free space begins.
  double top() const { return drawing_.height; }
  /// Takes a strip of the page, and returns its middle.
  double take(double height);
  void add(Shape shape) { drawing_.shapes.push_back(std::move(shape)); }

  void heading(const std::string& text);
  void caption(const std::string& text);
  void legend(const std::vector<LegendEntry>& entries);
  /// Grid lines down the next `height` pixels, labelled under them. It takes no space.
  void horizontal_axis(const Axis& axis, double height, const TickText& text);
  /// Grid lines from `left` to `end` or the right margin, labelled on the left. It takes no space.
  void vertical_axis(const Axis& axis, double left, const TickText& text,
                     std::optional<double> end = std::nullopt);
  /// Takes a row whose name ends before `left`, and returns its middle.
  double row(const std::string& name, double left, double height);
  /// The cell's status and reason, from `left` to the margin, where a result would have been.
  void status_strip(const CellResult& cell, double left, double y);
  /// A comparison's verdict and speedup from `left`, and its interval at the right margin.
  void figures(const Comparison& comparison, double left, double y);
  /// An error bar.
  void whisker(double from, double to, double y);

  Drawing finish();

 private:
  Drawing drawing_;
};

/// For a chart of times: if calls were paired, says that the verdicts do not come from it.
void add_whole_run_caption(Page& page, const Results& results);

/// Where rows can begin after these names, which get `most` pixels at most.
double after_names(const std::vector<std::string>& names, double most);

}  // namespace torchlap::detail
