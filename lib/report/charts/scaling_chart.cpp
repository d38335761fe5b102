#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/strings.hpp"
#include "report/charts/charts.hpp"
#include "report/charts/page.hpp"
#include "report/scaling.hpp"
#include "report/wording.hpp"
#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

constexpr double kScalingWidth = 900;
constexpr double kScalingPlotHeight = 190;
/// For the labels on the left of a plot.
constexpr double kScalingTickRoom = 66;

/// What one plot shows of a cell that has a time.
struct Plotted {
  std::string title;
  std::string unit;
  bool logarithmic;
  std::function<std::optional<double>(const CellResult&)> of;
};

Plotted plotted_latency() {
  return {"Latency: the median time of a run", "s", true,
          [](const CellResult& cell) { return std::optional(median(cell.samples_s)); }};
}

/// The first rate in the study's tables. Where nothing is counted, that of whole runs.
Plotted plotted_throughput(const Results& results) {
  for (const Column& column : columns_of(results)) {
    const auto has_it = [&](const CellResult& cell) {
      return cell.metrics.contains(column.metric);
    };
    if (column.metric.ends_with("_per_second") && std::ranges::any_of(results.cells, has_it)) {
      return {"Throughput: " + column.title, "", false,
              [metric = column.metric](const CellResult& cell) { return cell.metric(metric); }};
    }
  }
  return {"Throughput: runs/s", "", false, [](const CellResult& cell) {
            const double seconds = median(cell.samples_s);
            return seconds > 0 ? std::optional(1 / seconds) : std::nullopt;
          }};
}

std::optional<double> plotted_value(const Plotted& plotted, const CellResult* cell) {
  return cell != nullptr && is_ranked(*cell) && !beats_ceiling(*cell) ? plotted.of(*cell)
                                                                      : std::nullopt;
}

/// On a log scale where the values are all numbers above 0, and else evenly spaced.
std::vector<double> point_places(const Curve& curve, double from, double to) {
  std::vector<double> places(curve.points.size());
  Extent extent;
  for (std::size_t i = 0; i < places.size(); ++i) {
    places[i] = parse_real(curve.points[i].value).value_or(0);
    extent.add(places[i]);
  }
  const Axis axis = Axis::logarithmic(extent, from, to);
  for (std::size_t i = 0; i < places.size(); ++i) {
    const double share = (static_cast<double>(i) + 0.5) / static_cast<double>(places.size());
    places[i] = extent.low > 0 ? axis.at(places[i]) : std::lerp(from, to, share);
  }
  return places;
}

void add_point_labels(Page& page, const Curve& curve, const std::vector<double>& places) {
  constexpr double kRoom = 80;
  const double bottom = page.top() + kScalingPlotHeight;
  double taken = 0;
  for (std::size_t i = 0; i < places.size(); ++i) {
    const std::string& value = curve.points[i].value;
    const double half = std::min(text_width(value, 11), kRoom) / 2;
    if (places[i] - half > taken) {
      page.add(Stroke{{{places[i], page.top()}, {places[i], bottom}}, kGridLine});
      page.add(Label{.at = {places[i], bottom + 10},
                     .text = value,
                     .anchor = Anchor::middle,
                     .colour = kMutedInk,
                     .size = 11,
                     .room = kRoom});
      taken = places[i] + half + 6;
    }
  }
}

Axis plotted_axis(const Page& page, const Curve& curve, const Plotted& plotted) {
  Extent extent;
  for (const CurvePoint& point : curve.points) {
    for (const CellResult* cell : point.workload->cells) {
      if (const auto value = plotted_value(plotted, cell)) {
        extent.add(*value);
      }
    }
  }
  const double bottom = page.top() + kScalingPlotHeight;
  return plotted.logarithmic ? Axis::logarithmic(extent, bottom, page.top())
                             : Axis::linear(1.05 * extent.high, bottom, page.top());
}

/// Under the top of the page, between `left` and `right`. It takes no space.
void add_scaling_plot(Page& page, const Curve& curve, const Plotted& plotted,
                      const std::vector<LegendEntry>& backends, double left, double right) {
  const std::vector<double> places = point_places(curve, left, right);
  const Axis axis = plotted_axis(page, curve, plotted);
  page.add(Label{.at = {left, page.top() - 14}, .text = plotted.title, .room = right - left});
  page.vertical_axis(axis, left, ticks_in(plotted.unit), right);
  add_point_labels(page, curve, places);
  page.add(Label{.at = {(left + right) / 2, axis.from + 26},
                 .text = curve.axis,
                 .anchor = Anchor::middle,
                 .room = right - left});
  for (const LegendEntry& backend : backends) {
    Dots dots{.colour = backend.colour, .radius = 3.5};
    bool joined = false;  // a line does not cross a point that has no time
    for (std::size_t i = 0; i < places.size(); ++i) {
      const auto value = plotted_value(plotted, cell_of(*curve.points[i].workload, backend.text));
      if (value) {
        const Point centre{places[i], axis.at(*value)};
        if (joined) {
          page.add(Stroke{{dots.centres.back(), centre}, backend.colour, 2});
        }
        dots.centres.push_back(centre);
      }
      joined = value.has_value();
    }
    if (!dots.centres.empty()) {
      page.add(std::move(dots));
    }
  }
}

/// For each backend, why the first of its points that have no time has none.
void add_missing_points(Page& page, const Curve& curve, const std::vector<LegendEntry>& backends) {
  constexpr double kLeft = 260;
  for (const LegendEntry& backend : backends) {
    for (const CurvePoint& point : curve.points) {
      const CellResult* cell = cell_of(*point.workload, backend.text);
      if (cell != nullptr && !is_ranked(*cell)) {
        const std::string name = fmt::format("{} at {}", backend.text, point.value);
        page.status_strip(*cell, kLeft, page.row(name, kLeft, 20));
        break;
      }
    }
  }
}

bool has_timed_point(const Curve& curve) {
  return std::ranges::any_of(curve.points, [](const CurvePoint& point) {
    return baseline_of(*point.workload) != nullptr;
  });
}

}  // namespace

std::optional<Drawing> scaling_lines(const Results& results, const Workloads& workloads) {
  constexpr std::size_t kMaxPanels = 12;
  std::vector<Curve> curves = curves_of(workloads);
  std::erase_if(curves, [](const Curve& curve) { return !has_timed_point(curve); });
  if (curves.empty()) {
    return std::nullopt;
  }
  const std::string along = curves.front().axis;
  std::erase_if(curves, [&](const Curve& curve) { return curve.axis != along; });

  Page page(kScalingWidth, fmt::format("{}: scaling with {}", results.study, along),
            describe_setup(results));
  add_whole_run_caption(page, results);
  if (curves.size() > kMaxPanels) {
    page.caption(
        fmt::format("The first {} of {} panels. results.csv has all.", kMaxPanels, curves.size()));
    curves.resize(kMaxPanels);
  }
  const std::vector<LegendEntry> legend = backend_legend(results);
  page.legend(legend);
  const Plotted throughput = plotted_throughput(results);
  constexpr double kMiddle = kScalingWidth / 2;
  for (const Curve& curve : curves) {
    page.heading(curve.title);
    page.take(26);
    add_scaling_plot(page, curve, throughput, legend, kPageMargin + kScalingTickRoom, kMiddle - 10);
    add_scaling_plot(page, curve, plotted_latency(), legend, kMiddle + 10 + kScalingTickRoom,
                     page.right());
    page.take(kScalingPlotHeight + 38);
    add_missing_points(page, curve, legend);
  }
  return page.finish();
}

}  // namespace torchlap::detail
