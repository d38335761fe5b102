#include <fmt/format.h>

#include <algorithm>

#include "report/charts/charts.hpp"
#include "report/charts/page.hpp"
#include "report/wording.hpp"

namespace torchlap::detail {
namespace {

constexpr double kWideChart = 900;
constexpr double kNarrowChart = 360;
constexpr double kSpeedupRow = 26;
/// In a narrow chart, a row has its words on a line of their own.
constexpr double kWordsRow = 16;
constexpr double kFigureRoom = 250;

/// All workloads share one extent, so that their panels can be read against each other.
Extent speedup_extent(const Results& results) {
  Extent extent{0.97, 1.03};
  for (const Comparison& comparison : results.comparisons) {
    extent.add(comparison.speedup);
    extent.add(comparison.interval.low.value_or(1));
    extent.add(comparison.interval.high.value_or(1));
  }
  return extent;
}

std::string speedup_tick(double speedup) { return fmt::format("{:.4g}x", speedup); }

/// A missing end runs to the edge of the axis, with no cap.
void add_interval_mark(Page& page, const Axis& axis, const Comparison& comparison, double y) {
  const auto& [low, high] = comparison.interval;
  const double from = low ? axis.at(*low) : axis.from;
  const double to = high ? axis.at(*high) : axis.to;
  page.add(Box{{from, y - 4}, {to, y + 4}, verdict_colour(comparison.verdict)});
  if (low && high) {
    page.whisker(from, to, y);
  }
  const Point centre{axis.at(comparison.speedup), y};
  page.add(Dots{.centres = {centre}, .radius = 5.5});
  page.add(Dots{.centres = {centre}, .colour = verdict_colour(comparison.verdict), .radius = 4.3});
}

/// At the right margin. A narrow chart has room for the verdict and the estimate only.
void add_figures(Page& page, const Comparison& comparison, double y, bool narrow) {
  if (narrow) {
    Label label = verdict_label(comparison, {page.right(), y});
    label.anchor = Anchor::end;
    page.add(std::move(label));
  } else {
    page.figures(comparison, page.right() - kFigureRoom + 16, y);
  }
}

void add_speedup_row(Page& page, const WorkloadView& workload, const CellResult& cell,
                     const Axis& axis, bool narrow) {
  const double words_y =
      narrow ? page.take(kWordsRow) : page.row(cell.backend, axis.from, kSpeedupRow);
  const double y = narrow ? page.take(kSpeedupRow) - 4 : words_y;
  if (narrow) {
    page.add(Label{.at = {kPageMargin, words_y}, .text = cell.backend, .room = 160});
  }
  if (const Comparison* comparison = workload.comparison_of(cell)) {
    add_interval_mark(page, axis, *comparison, y);
    add_figures(page, *comparison, words_y, narrow);
  } else {
    page.status_strip(cell, axis.from, y);
  }
}

void add_speedup_panel(Page& page, const WorkloadView& workload, const Axis& axis, bool narrow) {
  std::vector<const CellResult*> cells = workload.cells;
  if (workload.comparisons.empty()) {
    page.heading(workload.name + ": no comparison");
    std::erase_if(cells, [](const CellResult* cell) { return is_ranked(*cell); });
  } else {
    const std::string& baseline = workload.comparisons.front()->baseline;
    page.heading(fmt::format("{}: against {}", workload.name, baseline));
    std::erase_if(cells, [&](const CellResult* cell) { return cell->backend == baseline; });
    const double height =
        (kSpeedupRow + (narrow ? kWordsRow : 0)) * static_cast<double>(cells.size());
    page.horizontal_axis(axis, height, speedup_tick);
    page.add(Stroke{
        {{axis.at(1), page.top()}, {axis.at(1), page.top() + height}}, kBaselineColour, 1.5});
  }
  for (const CellResult* cell : cells) {
    add_speedup_row(page, workload, *cell, axis, narrow);
  }
  page.take(workload.comparisons.empty() ? 0 : 20);
}

}  // namespace

std::optional<Drawing> speedup_intervals(const Results& results, const Workloads& workloads,
                                         ChartWidth width) {
  if (results.comparisons.empty()) {
    return std::nullopt;
  }
  const bool narrow = width == ChartWidth::narrow;
  Page page(narrow ? kNarrowChart : kWideChart, results.study + ": speedup",
            narrow ? "" : describe_setup(results));
  page.caption(fmt::format("{}95% intervals. Above 1x is faster.",
                           results.paired ? "With " : "Unpaired, with "));
  const Axis axis = Axis::logarithmic(speedup_extent(results),
                                      narrow ? kPageMargin : after_names(backends_of(results), 250),
                                      page.right() - (narrow ? 0 : kFigureRoom));
  for (const WorkloadView& workload : workloads) {
    add_speedup_panel(page, workload, axis, narrow);
  }
  return page.finish();
}

}  // namespace torchlap::detail
