#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/quantities.hpp"
#include "report/charts/charts.hpp"
#include "report/charts/page.hpp"
#include "report/wording.hpp"
#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

constexpr double kPanelWidth = 900;
constexpr double kPanelRow = 26;
constexpr double kHalfBar = 8;
constexpr std::size_t kMaxStripDots = 300;

double panel_left(const Results& results) { return after_names(backends_of(results), 250); }

/// One workload's panel. `draw(cell, y)` is called for the cells that are ranked; the others show
/// their status and reason, with no bar that could be taken for a result.
template <class Draw>
void add_panel(Page& page, const WorkloadView& workload, const Axis& axis, const Draw& draw) {
  page.heading(workload.name);
  const bool any = baseline_of(workload) != nullptr;
  if (any) {
    page.horizontal_axis(axis, kPanelRow * static_cast<double>(workload.cells.size()),
                         ticks_in("s"));
  }
  for (const CellResult* cell : workload.cells) {
    const double y = page.row(cell->backend, axis.from, kPanelRow);
    if (is_ranked(*cell)) {
      draw(*cell, y);
    } else {
      page.status_strip(*cell, axis.from, y);
    }
  }
  page.take(any ? 20 : 0);
}

/// Bounds on the cell's own median time. Samples of one launch count as one observation.
std::optional<Extent> median_bounds(const CellResult& cell) {
  std::map<std::int64_t, std::vector<double>> groups;
  for (std::size_t i = 0; i < cell.samples_s.size(); ++i) {
    groups[cell.launches.empty() ? static_cast<std::int64_t>(i) : cell.launches[i]].push_back(
        cell.samples_s[i]);
  }
  std::vector<double> times;
  times.reserve(groups.size());
  for (auto& [launch, samples] : groups) {
    times.push_back(median(std::move(samples)));
  }
  const Estimate found = estimate(std::move(times), 1);
  return found.bounded() ? std::optional(Extent{found.low, found.high}) : std::nullopt;
}

void add_time_bar(Page& page, const WorkloadView& workload, const Axis& axis,
                  const CellResult& cell, double y) {
  const Comparison* comparison = workload.comparison_of(cell);
  const double time = median(cell.samples_s);
  page.add(Box{{axis.from, y - kHalfBar},
               {axis.at(time), y + kHalfBar},
               comparison == nullptr ? kBaselineColour : verdict_colour(comparison->verdict)});
  const std::optional<Extent> bounds = median_bounds(cell);
  if (bounds) {
    page.whisker(axis.at(bounds->low), axis.at(bounds->high), y);
  }
  page.add(
      Label{.at = {axis.at(bounds ? bounds->high : time) + 6, y}, .text = format_seconds(time)});
  const double x = axis.to + 78;
  if (comparison != nullptr) {
    page.figures(*comparison, x, y);
  } else if (workload.is_baseline(cell)) {
    page.add(Label{.at = {x, y}, .text = "baseline", .colour = kMutedInk});
  }
}

/// Where calls were paired, a few whole runs may deny the speedup by chance. So the bar has their
/// range, and neither the speedup nor its colour.
void add_whole_run_bar(Page& page, const Axis& axis, const CellResult& cell, double y) {
  const double time = median(cell.samples_s);
  const auto [low, high] = std::ranges::minmax(cell.samples_s);
  page.add(Box{{axis.from, y - kHalfBar}, {axis.at(time), y + kHalfBar}, kBaselineColour});
  page.whisker(axis.at(low), axis.at(high), y);
  page.add(Label{.at = {axis.at(high) + 6, y}, .text = format_seconds(time)});
  page.add(
      Label{.at = {axis.to + 78, y},
            .text = cell.samples_s.size() == 1
                        ? "1 whole run"
                        : fmt::format("median and range of {} whole runs", cell.samples_s.size()),
            .colour = kMutedInk,
            .size = 11});
}

void add_time_captions(Page& page, const Results& results, const Workloads& workloads) {
  if (results.comparisons.empty()) {
    page.caption("Medians with their 95% intervals. Shorter is faster.");
  } else if (!std::ranges::all_of(workloads,
                                  [](const WorkloadView& w) { return pairs_calls(w); })) {
    page.caption(
        fmt::format("Medians with their 95% intervals; shorter is faster. On the "
                    "right, the {} speedup and its interval.",
                    results.paired ? "paired" : "unpaired"));
  }
  add_whole_run_caption(page, results);
}

/// The outermost stages, then under an empty name the time in none of them.
std::vector<StageTime> outer_stages(const CellResult& cell) {
  std::vector<StageTime> stages;
  double rest = median(cell.samples_s);
  for (const StageTime& stage : cell.stages) {
    const auto encloses = [&](const StageTime& other) {
      return stage.name.starts_with(other.name + '/');
    };
    if (std::ranges::none_of(cell.stages, encloses)) {
      stages.push_back(stage);
      rest -= stage.seconds;
    }
  }
  stages.push_back({.seconds = std::max(rest, 0.0)});
  return stages;
}

double total_seconds(const std::vector<StageTime>& stages) {
  double total = 0;
  for (const StageTime& stage : stages) {
    total += stage.seconds;
  }
  return total;
}

std::vector<LegendEntry> stage_legend(const Workloads& workloads) {
  std::vector<LegendEntry> legend;
  for (const WorkloadView& workload : workloads) {
    for (const CellResult* cell : workload.cells) {
      for (const StageTime& stage :
           is_ranked(*cell) ? outer_stages(*cell) : std::vector<StageTime>()) {
        if (!stage.name.empty() &&
            std::ranges::find(legend, stage.name, &LegendEntry::text) == legend.end()) {
          legend.push_back({stage.name, series_colour(legend.size())});
        }
      }
    }
  }
  return legend;
}

void add_stage_bar(Page& page, const std::vector<LegendEntry>& legend, const Axis& axis,
                   const CellResult& cell, double y) {
  double start = 0;
  for (const StageTime& stage : outer_stages(cell)) {
    const LegendEntry& entry = stage.name.empty()
                                   ? legend.back()
                                   : *std::ranges::find(legend, stage.name, &LegendEntry::text);
    const double left = axis.at(start);
    const double right = axis.at(start += stage.seconds);
    const std::string time = format_seconds(stage.seconds);
    page.add(Box{{left, y - kHalfBar},
                 {right, y + kHalfBar},
                 entry.colour,
                 fmt::format("{}: {}", entry.text, time)});
    if (text_width(time, 10) + 6 < right - left) {
      const bool light = ((entry.colour >> 8U) & 0xFFU) > 0x9E;
      page.add(Label{.at = {(left + right) / 2, y},
                     .text = time,
                     .anchor = Anchor::middle,
                     .colour = light ? kInk : 0xFFFFFF,
                     .size = 10});
    }
  }
  page.add(Label{.at = {axis.at(start) + 6, y}, .text = format_seconds(median(cell.samples_s))});
}

void add_strip(Page& page, const Axis& axis, const CellResult& cell, double y) {
  std::vector<double> sorted = cell.samples_s;
  std::ranges::sort(sorted);
  page.add(Box{{axis.at(quantile(sorted, 0.25)), y - 10},
               {axis.at(quantile(sorted, 0.75)), y + 10},
               0xD5E6F3});
  Dots dots{.colour = series_colour(0), .radius = 2, .opacity = 0.55};
  const std::size_t shown = std::min(sorted.size(), kMaxStripDots);
  for (std::size_t i = 0; i < shown; ++i) {
    const double time = sorted[i * (sorted.size() - 1) / std::max<std::size_t>(shown - 1, 1)];
    // Steps of the golden ratio spread neighbours evenly over the strip's height.
    dots.centres.push_back(
        {axis.at(time), y - 7 + 14 * std::fmod(0.5 + static_cast<double>(i) * 0.618034, 1.0)});
  }
  page.add(std::move(dots));
  const double middle = axis.at(quantile(sorted, 0.5));
  page.add(Stroke{{{middle, y - 10}, {middle, y + 10}}, kInk, 1.5});
  page.add(Label{.at = {page.right(), y},
                 .text = format_count(std::ssize(sorted), "sample"),
                 .anchor = Anchor::end,
                 .colour = kMutedInk,
                 .size = 11});
}

/// The extent that covers what `extent_of(cell)` gives for the ranked cells.
template <class ExtentOf>
Extent panel_extent(const WorkloadView& workload, const ExtentOf& extent_of) {
  Extent extent;
  for (const CellResult* cell : workload.cells) {
    if (is_ranked(*cell)) {
      const Extent own = extent_of(*cell);
      extent.add(own.low);
      extent.add(own.high);
    }
  }
  return extent;
}

}  // namespace

Drawing time_bars(const Results& results, const Workloads& workloads) {
  Page page(kPanelWidth, results.study + ": time per call", describe_setup(results));
  add_time_captions(page, results, workloads);
  const double right = page.right() - (results.comparisons.empty() ? 70 : 300);
  for (const WorkloadView& workload : workloads) {
    const bool by_calls = pairs_calls(workload);
    const Extent extent = panel_extent(workload, [&](const CellResult& cell) {
      return by_calls ? Extent{0, std::ranges::max(cell.samples_s)}
                      : median_bounds(cell).value_or(Extent{0, median(cell.samples_s)});
    });
    const Axis axis = Axis::linear(extent.high, panel_left(results), right);
    add_panel(page, workload, axis, [&](const CellResult& cell, double y) {
      if (by_calls) {
        add_whole_run_bar(page, axis, cell, y);
      } else {
        add_time_bar(page, workload, axis, cell, y);
      }
    });
  }
  return page.finish();
}

std::optional<Drawing> stage_bars(const Results& results, const Workloads& workloads) {
  std::vector<LegendEntry> legend = stage_legend(workloads);
  if (legend.empty()) {
    return std::nullopt;
  }
  legend.push_back({"in no stage", verdict_colour(Verdict::unresolved)});
  Page page(kPanelWidth, results.study + ": where the time goes", describe_setup(results));
  add_whole_run_caption(page, results);
  page.legend(legend);
  for (const WorkloadView& workload : workloads) {
    const Extent extent = panel_extent(workload, [](const CellResult& cell) {
      return Extent{0, total_seconds(outer_stages(cell))};
    });
    const Axis axis = Axis::linear(extent.high, panel_left(results), page.right() - 70);
    add_panel(page, workload, axis, [&](const CellResult& cell, double y) {
      add_stage_bar(page, legend, axis, cell, y);
    });
  }
  return page.finish();
}

std::optional<Drawing> sample_strips(const Results& results, const Workloads& workloads) {
  if (std::ranges::none_of(results.cells, is_ranked)) {
    return std::nullopt;
  }
  Page page(kPanelWidth, results.study + ": samples",
            fmt::format("A dot a sample ({} quantiles where there are more), with the quartiles "
                        "and the median, on a log scale.",
                        kMaxStripDots));
  const double left = panel_left(results);
  for (const WorkloadView& workload : workloads) {
    const Extent extent = panel_extent(workload, [](const CellResult& cell) {
      const auto [low, high] = std::ranges::minmax(cell.samples_s);
      return Extent{low, high};
    });
    const Axis axis = Axis::logarithmic(extent, left, page.right() - 100);
    add_panel(page, workload, axis,
              [&](const CellResult& cell, double y) { add_strip(page, axis, cell, y); });
  }
  return page.finish();
}

}  // namespace torchlap::detail
