#include "report/history/history_charts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <map>

#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "report/charts/page.hpp"

namespace torchlap::detail {
namespace {

constexpr double kHistoryWidth = 1100;
constexpr double kTrendLeft = 80;
constexpr double kTrendHeight = 200;
constexpr double kModeRow = 24;
/// The latest panels are drawn, and the latest lines of each.
constexpr std::size_t kMaxSetups = 12;
constexpr std::size_t kMaxModes = 12;
/// The start of the year 10000.
constexpr double kLastTimestamp = 253402300800;

struct Measure {
  const char* key;
  const char* title;
};
constexpr std::array kMeasures{
    Measure{"tokens_per_second", "tokens/s"}, Measure{"time_per_token", "ms a token"},
    Measure{"total_time", "total time (s)"}, Measure{"memory_used_mb", "memory (MB)"}};
constexpr std::size_t kRate = 0;
constexpr std::size_t kTotalTime = 2;

struct RunningMean {
  double value = 0;
  std::int64_t count = 0;

  void add(double more) { value += (more - value) / static_cast<double>(++count); }
};
using Means = std::array<RunningMean, kMeasures.size()>;

/// What two records of a workload must share for their times to be compared. Records with no
/// identity are told apart by their lengths alone.
struct RecordedWork {
  std::optional<double> prompt_length;
  std::optional<double> generated_length;
  std::string identity;

  auto operator<=>(const RecordedWork&) const = default;
};

/// One backend on one work: a line, and a row of bars.
struct Mode {
  std::string name;
  Means overall{};
  std::map<double, Means> by_time;
  /// The place of its last record among those of its panel.
  std::int64_t last = 0;
};

/// One workload on one model and device: a panel.
struct Setup {
  std::string name;
  std::map<std::pair<RecordedWork, std::string>, Mode> modes;
  Extent times;
  std::int64_t records = 0;
  std::int64_t without_tokens = 0;
};

std::string text_at(const Json& run, const char* key) {
  const auto found = run.find(key);
  return found != run.end() && found->is_string() ? found->get<std::string>() : "";
}

std::optional<double> number_at(const Json& run, const char* key) {
  const auto found = run.find(key);
  return found != run.end() && found->is_number() ? std::optional(found->get<double>())
                                                  : std::nullopt;
}

std::string mode_name(const Json& run) {
  if (std::string backend = text_at(run, "backend"); !backend.empty()) {
    return backend;
  }
  const auto optimized = run.find("optimized");
  return optimized == run.end() || !optimized->is_boolean() ? "unknown"
         : optimized->get<bool>()                           ? "optimized"
                                                            : "unoptimized";
}

/// Our run names are WORKLOAD/BACKEND. Other tools name no workload.
std::string workload_of(const Json& run) {
  const std::string name = text_at(run, "run_name");
  const std::string ending = "/" + text_at(run, "backend");
  return name.ends_with(ending) ? name.substr(0, name.size() - ending.size()) : "";
}

/// As in ", 128 + 32 tokens, w3fa2c1".
std::string work_label(const RecordedWork& work) {
  constexpr std::size_t kDigestShown = 7;
  std::string label;
  if (work.prompt_length && work.generated_length) {
    label = fmt::format(", {} + {} tokens", *work.prompt_length, *work.generated_length);
  }
  return work.identity.empty() ? label : label + ", " + work.identity.substr(0, kDigestShown);
}

/// Its rates are zeros that stand for nothing, and its time is that of other work.
bool generated_nothing(const Json& run) {
  return number_at(run, "generated_length") == 0 || number_at(run, "tokens_per_second") == 0;
}

void add_to_setup(Setup& setup, const Json& run) {
  ++setup.records;
  if (generated_nothing(run)) {
    ++setup.without_tokens;
    return;
  }
  const RecordedWork work{number_at(run, "prompt_length"), number_at(run, "generated_length"),
                          text_at(run, "identity")};
  Mode& mode = setup.modes[{work, mode_name(run)}];
  mode.last = setup.records;
  const double time = number_at(run, "timestamp").value_or(-1);
  const bool dated = time >= 0 && time < kLastTimestamp;
  if (dated) {
    setup.times.add(time);
  }
  for (std::size_t i = 0; i < kMeasures.size(); ++i) {
    if (const auto value = number_at(run, kMeasures.at(i).key)) {
      mode.overall.at(i).add(*value);
      if (dated) {
        mode.by_time[time].at(i).add(*value);
      }
    }
  }
}

/// Drops all but the latest modes, and names the rest, by their work too where that differs.
void choose_modes(Setup& setup) {
  if (setup.modes.size() > kMaxModes) {
    setup.name += fmt::format(", the latest {} of {} modes", kMaxModes, setup.modes.size());
    std::vector<std::int64_t> places;
    places.reserve(setup.modes.size());
    for (const auto& [key, mode] : setup.modes) {
      places.push_back(mode.last);
    }
    std::ranges::sort(places, std::greater());
    std::erase_if(setup.modes,
                  [&](const auto& entry) { return entry.second.last <= places[kMaxModes]; });
  }
  for (auto& [key, mode] : setup.modes) {
    const bool has_one_work = setup.modes.begin()->first.first == setup.modes.rbegin()->first.first;
    mode.name = key.second + (has_one_work ? "" : work_label(key.first));
  }
}

/// The latest first.
std::vector<Setup> setups_of(const Json& runs) {
  std::map<std::vector<std::string>, Setup> by_key;
  for (const Json& run : runs) {
    add_to_setup(by_key[{text_at(run, "study"), text_at(run, "model"), text_at(run, "dtype"),
                         text_at(run, "device"), text_at(run, "device_name"), workload_of(run)}],
                 run);
  }
  std::vector<Setup> setups;
  for (auto& [key, setup] : by_key) {
    std::vector<std::string> facts = key;
    facts[1] = facts[0].empty() && facts[1].empty() ? "unknown model" : facts[1];
    std::erase(facts, "");
    setup.name = fmt::format("{} ({})", join(facts, ", "), format_count(setup.records, "record"));
    if (setup.without_tokens > 0) {
      setup.name += fmt::format(", without the {} that generated no tokens", setup.without_tokens);
    }
    choose_modes(setup);
    setups.push_back(std::move(setup));
  }
  std::ranges::stable_sort(setups, std::greater(),
                           [](const Setup& setup) { return setup.times.high; });
  return setups;
}

void add_comparison(Page& page, const Setup& setup, double left) {
  const double pitch = (page.right() - left) / kMeasures.size();
  const double title_y = page.take(20);
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < kMeasures.size(); ++i) {
    Extent extent;
    for (const auto& [key, mode] : setup.modes) {
      extent.add(mode.overall.at(i).value);
    }
    const double x = left + pitch * static_cast<double>(i);
    axes.push_back(Axis::linear(extent.high, x, x + pitch - 75));
    page.add(Label{.at = {x, title_y}, .text = kMeasures.at(i).title, .colour = kMutedInk});
  }
  std::size_t series = 0;
  for (const auto& [key, mode] : setup.modes) {
    const double y = page.row(mode.name, left, kModeRow);
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const RunningMean& mean = mode.overall.at(i);
      page.add(Box{{axes[i].from, y - 8}, {axes[i].at(mean.value), y + 8}, series_colour(series)});
      page.add(mean.count == 0 ? Label{.at = {axes[i].from, y},
                                       .text = "not measured",
                                       .colour = kMutedInk,
                                       .size = 11}
                               : Label{.at = {axes[i].at(mean.value) + 5, y},
                                       .text = format_number(mean.value)});
    }
    ++series;
  }
}

std::string date_text(double timestamp, double span) {
  const auto seconds = static_cast<std::time_t>(timestamp);
  std::tm date{};
  ::gmtime_r(&seconds, &date);
  const std::string day =
      fmt::format("{}-{:02}-{:02}", date.tm_year + 1900, date.tm_mon + 1, date.tm_mday);
  return span > 7 * 86400
             ? day
             : fmt::format("{} {:02}:{:02}:{:02}", day, date.tm_hour, date.tm_min, date.tm_sec);
}

/// Runs within two pixels of each other share a point.
std::vector<Point> trend_points(const Mode& mode, std::size_t measure, const Axis& across) {
  std::map<double, RunningMean> columns;
  for (const auto& [time, means] : mode.by_time) {
    if (means.at(measure).count > 0) {
      columns[2 * std::round(across.at(time) / 2)].add(means.at(measure).value);
    }
  }
  std::vector<Point> points;
  points.reserve(columns.size());
  for (const auto& [x, mean] : columns) {
    points.push_back({x, mean.value});
  }
  return points;
}

void add_dates(Page& page, const Extent& times, const Axis& across) {
  const double y = page.take(24);
  const double span = times.high - times.low;
  const int gaps = span < 4 ? static_cast<int>(span) : 4;
  for (int i = 0; i <= gaps; ++i) {
    const double time = times.low + span * i / std::max(gaps, 1);
    page.add(Stroke{{{across.at(time), y - 12}, {across.at(time), y - 7}}, kMutedInk});
    page.add(Label{.at = {across.at(time), y + 2},
                   .text = date_text(time, span),
                   .anchor = Anchor::middle,
                   .colour = kMutedInk,
                   .size = 11});
  }
}

void add_trend(Page& page, const Setup& setup) {
  if (setup.times.empty()) {
    page.caption(setup.modes.empty() ? "These records generated no tokens."
                                     : "These records have no timestamps.");
    return;
  }
  const bool has_rate = std::ranges::any_of(
      setup.modes, [](const auto& mode) { return mode.second.overall[kRate].count > 0; });
  const std::size_t measure = has_rate ? kRate : kTotalTime;
  const double slack = std::max((setup.times.high - setup.times.low) * 0.06, 0.5);
  const Axis across{.low = setup.times.low - slack,
                    .high = setup.times.high + slack,
                    .from = kTrendLeft,
                    .to = page.right()};
  std::vector<LegendEntry> legend;
  std::vector<std::vector<Point>> lines;
  Extent values;
  for (const auto& [key, mode] : setup.modes) {
    legend.push_back({mode.name, series_colour(legend.size())});
    for (const Point& point : lines.emplace_back(trend_points(mode, measure, across))) {
      values.add(point.y);
    }
  }
  page.legend(legend);
  page.caption(kMeasures.at(measure).title);
  page.take(8);
  const Axis up = Axis::linear(values.high * 1.08, page.top() + kTrendHeight, page.top());
  page.vertical_axis(up, kTrendLeft, ticks_in("1/s"));
  for (std::size_t i = 0; i < lines.size(); ++i) {
    for (Point& point : lines[i]) {
      point.y = up.at(point.y);
    }
    page.add(Stroke{lines[i], legend[i].colour, 1.5});
    page.add(Dots{lines[i], legend[i].colour, lines[i].size() > 100 ? 1 : 3.5});
  }
  page.take(kTrendHeight);
  add_dates(page, setup.times, across);
}

}  // namespace

HistoryCharts history_charts(const Json& runs) {
  std::vector<Setup> setups = setups_of(runs);
  const std::string omitted =
      setups.size() > kMaxSetups
          ? fmt::format(" The latest {} of {} are shown.", kMaxSetups, setups.size())
          : "";
  setups.resize(std::min(setups.size(), kMaxSetups));
  std::vector<std::string> modes;
  for (const Setup& setup : setups) {
    for (const auto& [key, mode] : setup.modes) {
      modes.push_back(mode.name);
    }
  }
  Page comparison(kHistoryWidth, "Modes compared",
                  "Means over all records, for each model, device and work apart." + omitted);
  Page trend(
      kHistoryWidth, "Performance over time",
      "The mean of each run, by date (UTC), for each model, device and work apart." + omitted);
  for (const Setup& setup : setups) {
    comparison.heading(setup.name);
    add_comparison(comparison, setup, after_names(modes, 300));
    trend.heading(setup.name);
    add_trend(trend, setup);
  }
  return {comparison.finish(), trend.finish()};
}

}  // namespace torchlap::detail
