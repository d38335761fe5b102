#include <fmt/format.h>

#include <algorithm>

#include "report/charts/charts.hpp"
#include "report/charts/page.hpp"
#include "report/wording.hpp"

namespace torchlap::detail {
namespace {

constexpr double kErrorChartWidth = 900;
constexpr double kErrorPlotHeight = 300;
constexpr double kErrorPlotLeft = 80;
/// Past this many, the dots are not named.
constexpr std::size_t kMaxNamedDots = 12;

struct ErrorDot {
  const CellResult* cell;
  double error;
  double speedup;
  Interval interval;
};

/// The baselines are at 1x.
std::vector<ErrorDot> error_dots(const Workloads& workloads) {
  std::vector<ErrorDot> dots;
  for (const WorkloadView& workload : workloads) {
    for (const CellResult* cell : workload.cells) {
      const std::optional<double> error = cell->metric("error");
      if (!error || workload.comparisons.empty() || beats_ceiling(*cell)) {
        continue;
      }
      if (const Comparison* comparison = workload.comparison_of(*cell)) {
        dots.push_back({cell, *error, comparison->speedup, comparison->interval});
      } else if (workload.is_baseline(*cell)) {
        dots.push_back({cell, *error, 1, {}});
      }
    }
  }
  return dots;
}

Axis error_axis(const std::vector<ErrorDot>& dots, double right) {
  Extent extent;
  for (const ErrorDot& dot : dots) {
    if (dot.error > 0) {
      extent.add(dot.error);
    }
  }
  if (extent.empty()) {
    extent.add(1e-6);
  }
  // An error of 0 goes at the left end, and a name to the right of its dot.
  return Axis::logarithmic({extent.low / 10, extent.high * 4}, kErrorPlotLeft, right);
}

Axis speed_axis(const std::vector<ErrorDot>& dots, double top) {
  Extent extent{0.97, 1.03};
  for (const ErrorDot& dot : dots) {
    extent.add(dot.interval.low.value_or(dot.speedup));
    extent.add(dot.interval.high.value_or(dot.speedup));
  }
  return Axis::logarithmic(extent, top + kErrorPlotHeight, top);
}

/// The first layer past its limit is named, or else the one that is nearest to it.
void add_depth_panel(Page& page, const std::vector<LayerError>& layers, double height) {
  const auto is_past = [](const LayerError& layer) { return layer.error > layer.limit; };
  Extent extent{1e-4, 1e-4};
  for (const LayerError& layer : layers) {
    for (const double value : {layer.error, layer.limit}) {
      extent.add(value > 0 ? std::clamp(value, 1e-8, 10.0) : 1e-4);
    }
  }
  const auto first_past = std::ranges::find_if(layers, is_past);
  const LayerError& named = first_past != layers.end()
                                ? *first_past
                                : *std::ranges::max_element(layers, {}, [](const LayerError& one) {
                                    return one.error / one.limit;
                                  });
  page.caption(fmt::format("{}: {}, with {:.2g} where rounding explains {:.2g}",
                           is_past(named) ? "First past its limit" : "Nearest to its limit",
                           named.layer, named.error, named.limit));
  page.take(8);
  const Axis errors = Axis::logarithmic(extent, page.top() + height, page.top());
  const Axis depths =
      Axis::linear(static_cast<double>(layers.size() + 1), kErrorPlotLeft, page.right());
  page.vertical_axis(errors, kErrorPlotLeft, [](double e) { return fmt::format("{:g}", e); });
  Stroke limits{.colour = kBaselineColour};
  Dots within{.colour = series_colour(0), .radius = 2};
  Dots past{.colour = kFaultInk};
  for (const LayerError& layer : layers) {
    const double x = depths.at(static_cast<double>(limits.points.size() + 1));
    limits.points.push_back({x, errors.at(layer.limit)});
    (is_past(layer) ? past : within).centres.push_back({x, errors.at(layer.error)});
  }
  page.add(std::move(limits));
  page.add(std::move(within));
  page.add(std::move(past));
  page.take(height + 12);
}

}  // namespace

std::optional<Drawing> error_against_depth(const Results& results, const Workloads& workloads) {
  constexpr std::size_t kMaxPanels = 8;
  constexpr double kPanelHeight = 130;
  std::vector<const CellResult*> cells;
  for (const CellResult& cell : results.cells) {
    if (std::ranges::any_of(cell.layers, [](const LayerError& layer) { return layer.error > 0; })) {
      cells.push_back(&cell);
    }
  }
  if (cells.empty()) {
    return std::nullopt;
  }
  std::ranges::stable_partition(
      cells, [](const CellResult* cell) { return cell->status == Status::wrong; });
  cells.resize(std::min(cells.size(), kMaxPanels));
  Page page(kErrorChartWidth, results.study + ": error against depth", describe_setup(results));
  page.caption(
      "A dot is the error that one layer adds to the baseline's inputs, in the order of the run.");
  page.caption("The line is what rounding explains. A layer with no error lies at the bottom.");
  for (const CellResult* cell : cells) {
    page.heading(workloads.size() == 1 ? cell->backend : cell->backend + " on " + cell->workload);
    add_depth_panel(page, cell->layers, kPanelHeight);
  }
  return page.finish();
}

std::optional<Drawing> speed_against_error(const Results& results, const Workloads& workloads) {
  const std::vector<ErrorDot> dots = error_dots(workloads);
  if (std::ranges::none_of(dots, [](const ErrorDot& dot) { return is_lossy(*dot.cell); })) {
    return std::nullopt;
  }
  Page page(kErrorChartWidth, results.study + ": speed against error", describe_setup(results));
  page.caption("Up is faster, with 95% intervals. Right is more relative RMS error.");
  const std::vector<LegendEntry> legend = backend_legend(results);
  page.legend(legend);
  page.take(10);

  const Axis errors = error_axis(dots, page.right());
  const Axis speeds = speed_axis(dots, page.top());
  page.horizontal_axis(errors, kErrorPlotHeight, [](double e) { return fmt::format("{:g}", e); });
  page.vertical_axis(speeds, kErrorPlotLeft, [](double s) { return fmt::format("{:.4g}x", s); });
  page.add(Stroke{{{errors.from, speeds.at(1)}, {errors.to, speeds.at(1)}}, kBaselineColour, 1.5});
  for (const auto& [cell, error, speedup, interval] : dots) {
    const Colour colour = std::ranges::find(legend, cell->backend, &LegendEntry::text)->colour;
    const Point centre{errors.at(error), speeds.at(speedup)};
    page.add(Stroke{{{centre.x, speeds.at(interval.low.value_or(speedup))},
                     {centre.x, speeds.at(interval.high.value_or(speedup))}},
                    colour,
                    1.5});
    page.add(Dots{.centres = {centre}, .colour = colour, .radius = 5});
    if (dots.size() <= kMaxNamedDots && (workloads.size() == 1 || is_lossy(*cell))) {
      page.add(Label{.at = {centre.x + 9, centre.y},
                     .text = workloads.size() == 1 ? cell->backend : cell->workload,
                     .colour = kMutedInk,
                     .size = 11,
                     .room = page.right() - centre.x});
    }
  }
  page.take(kErrorPlotHeight + 20);
  return page.finish();
}

}  // namespace torchlap::detail
