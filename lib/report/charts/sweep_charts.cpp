#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "core/quantities.hpp"
#include "core/unicode.hpp"
#include "report/charts/charts.hpp"
#include "report/charts/page.hpp"
#include "report/wording.hpp"
#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

constexpr double kSweepWidth = 1100;
constexpr double kCaseRow = 20;
constexpr double kNameRoom = 540;
constexpr double kPlotLeft = 80;
constexpr double kPlotHeight = 280;
constexpr std::size_t kMaxNamedCases = 40;
/// Past kMaxNamedCases, so many are named at each end.
constexpr std::size_t kNamedAtEachEnd = 6;
/// About one bar a pixel. The bars are sorted, so any that is left out lies between its neighbours.
constexpr std::size_t kMaxRatioBars = 1000;

/// The highest speedup comes first.
using Ranking = Comparisons;

std::string percent_text(double speedup) { return format_quantity(100 * speedup, "%"); }
std::string percent_tick(double speedup) { return ticks_in("%")(100 * speedup); }

Extent ratio_extent(const Ranking& ranking) {
  return {std::min(ranking.back()->speedup, 0.95), std::max(ranking.front()->speedup, 1.05)};
}

void add_ratio_rows(Page& page, const Ranking& ranking) {
  std::vector<std::string> names(ranking.size());
  std::ranges::transform(ranking, names.begin(), &Comparison::workload);
  Extent extent = ratio_extent(ranking);
  // A whisker cut off at the edge would pass for a tighter interval.
  for (const Comparison* comparison : ranking) {
    extent.add(comparison->interval.low.value_or(1));
    extent.add(comparison->interval.high.value_or(1));
  }
  const Axis axis = Axis::logarithmic(extent, after_names(names, kNameRoom), page.right() - 140);
  const double top = page.top();
  page.horizontal_axis(axis, kCaseRow * static_cast<double>(ranking.size()), percent_tick);
  for (const Comparison* comparison : ranking) {
    const double y = page.row(comparison->workload, axis.from, kCaseRow);
    page.add(Box{{axis.at(1), y - 7},
                 {axis.at(comparison->speedup), y + 7},
                 verdict_colour(comparison->verdict)});
    if (const auto& [low, high] = comparison->interval; low && high) {
      page.whisker(axis.at(*low), axis.at(*high), y);
    }
    page.add(Label{
        .at = {axis.to + 62, y}, .text = percent_text(comparison->speedup), .anchor = Anchor::end});
    page.add(Label{.at = {axis.to + 70, y},
                   .text = std::string(to_string(comparison->verdict)),
                   .colour = kMutedInk});
  }
  page.add(Stroke{{{axis.at(1), top}, {axis.at(1), page.top()}}, kInk, 1.5});
  page.take(20);
}

void add_ratio_columns(Page& page, const Ranking& ranking) {
  page.take(8);
  const Axis axis = Axis::logarithmic(ratio_extent(ranking), page.top() + kPlotHeight, page.top());
  page.vertical_axis(axis, kPlotLeft, percent_tick);
  const std::size_t bars = std::min(ranking.size(), kMaxRatioBars);
  const double pitch = (page.right() - kPlotLeft) / static_cast<double>(bars);
  for (std::size_t i = 0; i < bars; ++i) {
    const Comparison& comparison = *ranking[i * (ranking.size() - 1) / (bars - 1)];
    const double x = kPlotLeft + pitch * static_cast<double>(i);
    // Narrow bars overlap, or the seams between them would show as stripes.
    page.add(Box{{x, axis.at(1)},
                 {x + pitch + (pitch > 5 ? -1 : 0.5), axis.at(comparison.speedup)},
                 verdict_colour(comparison.verdict),
                 fmt::format("{}: {}", shorten(comparison.workload, 200),
                             percent_text(comparison.speedup))});
  }
  page.add(Stroke{{{kPlotLeft, axis.at(1)}, {page.right(), axis.at(1)}}, kInk, 1.5});
  page.take(kPlotHeight + 4);
  page.caption(fmt::format("Above: {} cases, highest estimate first. Below: the {} at each end.",
                           ranking.size(), kNamedAtEachEnd));
  page.take(6);
  Ranking ends(ranking.begin(), ranking.begin() + kNamedAtEachEnd);
  ends.insert(ends.end(), ranking.end() - kNamedAtEachEnd, ranking.end());
  add_ratio_rows(page, ends);
}

/// How many cases have each verdict, and how many have none.
std::vector<LegendEntry> verdict_legend(const Ranking& ranking, std::size_t cases) {
  std::vector<LegendEntry> legend;
  for (const Verdict verdict :
       {Verdict::faster, Verdict::slower, Verdict::same, Verdict::unresolved}) {
    legend.push_back({fmt::format("{} {}", count_verdicts(ranking, verdict), to_string(verdict)),
                      verdict_colour(verdict)});
  }
  if (cases > ranking.size()) {
    legend.push_back(
        {fmt::format("{} not compared (skipped or failed)", cases - ranking.size()), 0xFFFFFF});
  }
  return legend;
}

/// The median time of each backend on one case.
struct CaseTimes {
  const WorkloadView* workload;
  std::vector<std::optional<double>> times;

  double first() const {
    const auto found =
        std::ranges::find_if(times, [](const auto& time) { return time.has_value(); });
    return found == times.end() ? 0 : **found;
  }
};

/// A backend's dots are smaller than those before it, so that equal times all show.
template <class Place>
void add_time_dots(Page& page, const std::vector<CaseTimes>& cases, double radius,
                   const Place& place) {
  for (std::size_t backend = 0; backend < cases.front().times.size(); ++backend) {
    Dots dots{.colour = series_colour(backend),
              .radius = radius * std::max(1 - 0.25 * static_cast<double>(backend), 0.55),
              .opacity = 0.9};
    for (std::size_t i = 0; i < cases.size(); ++i) {
      if (const std::optional<double> time = cases[i].times[backend]) {
        dots.centres.push_back(place(static_cast<double>(i) + 0.5, *time));
      }
    }
    page.add(std::move(dots));
  }
}

void add_time_rows(Page& page, const std::vector<CaseTimes>& cases, Extent extent) {
  std::vector<std::string> names(cases.size());
  std::ranges::transform(cases, names.begin(), [](const CaseTimes& c) { return c.workload->name; });
  const Axis axis = Axis::logarithmic(extent, after_names(names, kNameRoom), page.right() - 150);
  const double top = page.top();
  page.horizontal_axis(axis, kCaseRow * static_cast<double>(cases.size()), ticks_in("s"));
  for (const CaseTimes& one : cases) {
    const double y = page.row(one.workload->name, axis.from, kCaseRow);
    page.add(Stroke{{{axis.from, y}, {axis.to, y}}, kGridLine, 0.5});
    const auto& cells = one.workload->cells;
    if (const auto odd =
            std::ranges::find_if(cells, [](const CellResult* cell) { return !is_timed(*cell); });
        odd != cells.end()) {
      page.add(Label{.at = {axis.to + 10, y},
                     .text = fmt::format("{}: {}", (*odd)->backend, to_string((*odd)->status)),
                     .colour = (*odd)->status == Status::skipped ? kMutedInk : kFaultInk,
                     .size = 11,
                     .room = 140});
    }
  }
  add_time_dots(page, cases, 5.5, [&](double row, double time) {
    return Point{axis.at(time), top + row * kCaseRow};
  });
  page.take(20);
}

void add_time_columns(Page& page, std::vector<CaseTimes> cases, Extent extent) {
  const std::size_t untimed =
      std::erase_if(cases, [](const CaseTimes& one) { return one.first() == 0; });
  std::ranges::sort(cases, {}, &CaseTimes::first);
  if (!cases.empty()) {
    const Axis axis = Axis::logarithmic(extent, page.top() + 1.5 * kPlotHeight, page.top());
    page.vertical_axis(axis, kPlotLeft, ticks_in("s"));
    const double pitch = (page.right() - kPlotLeft) / static_cast<double>(cases.size());
    add_time_dots(page, cases, std::clamp(pitch, 2.4, 4.5), [&](double column, double time) {
      return Point{kPlotLeft + column * pitch, axis.at(time)};
    });
    page.take(1.5 * kPlotHeight + 6);
  }
  page.caption(fmt::format(
      "{}, in the order of the first backend's time.{}", format_count(std::ssize(cases), "case"),
      untimed == 0 ? "" : fmt::format(" No backend was timed on {} more.", untimed)));
}

}  // namespace

std::optional<Drawing> sweep_ratios(const Results& results, const Workloads& workloads) {
  const std::vector<std::string> backends = backends_of(results);
  Page page(kSweepWidth, results.study + ": speed as a percentage of the baseline's",
            describe_setup(results));
  bool any = false;
  for (const std::string& backend : backends) {
    Ranking ranking = against_first(results, backend);
    if (ranking.empty()) {
      continue;
    }
    any = true;
    std::ranges::sort(ranking, std::greater(), &Comparison::speedup);
    page.heading(fmt::format("{} against {}{}: over 100% is faster", backend, backends.front(),
                             results.paired ? "" : " (unpaired)"));
    page.legend(verdict_legend(ranking, workloads.size()));
    page.take(4);
    (ranking.size() <= kMaxNamedCases ? add_ratio_rows : add_ratio_columns)(page, ranking);
  }
  return any ? std::optional(page.finish()) : std::nullopt;
}

Drawing sweep_times(const Results& results, const Workloads& workloads) {
  const std::vector<std::string> backends = backends_of(results);
  std::vector<CaseTimes> cases;
  Extent extent;
  for (const WorkloadView& workload : workloads) {
    CaseTimes& one = cases.emplace_back(CaseTimes{&workload, {}});
    for (const std::string& backend : backends) {
      one.times.emplace_back();
      if (const CellResult* cell = cell_of(workload, backend);
          cell != nullptr && is_ranked(*cell)) {
        extent.add(one.times.back().emplace(median(cell->samples_s)));
      }
    }
  }
  Page page(kSweepWidth, results.study + ": median time per call, on a log scale",
            describe_setup(results));
  add_whole_run_caption(page, results);
  page.legend(backend_legend(results));
  page.take(10);
  if (cases.empty() || cases.size() > kMaxNamedCases) {
    add_time_columns(page, std::move(cases), extent);
  } else {
    add_time_rows(page, cases, extent);
  }
  return page.finish();
}

}  // namespace torchlap::detail
