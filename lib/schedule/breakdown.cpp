#include "schedule/breakdown.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "core/strings.hpp"
#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

constexpr std::size_t kMaxRows = 48;
constexpr std::size_t kMaxOperators = 6;

using Times = std::vector<const WatchedTime*>;

WatchedRun typical_run(std::span<const WatchedRun> runs) {
  std::map<std::tuple<std::string, std::string, std::string>, Times> entries;
  for (const WatchedRun& run : runs) {
    for (const WatchedTime& time : run) {
      entries[{time.layer, time.name, time.kind}].push_back(&time);
    }
  }
  WatchedRun typical;
  for (const auto& [key, times] : entries) {
    WatchedTime& middle = typical.emplace_back(*times.front());
    for (const auto field : {&WatchedTime::calls, &WatchedTime::seconds, &WatchedTime::host_seconds,
                             &WatchedTime::idle_seconds}) {
      std::vector<double> values(runs.size());
      std::ranges::transform(times, values.begin(), field);
      middle.*field = median(std::move(values));
    }
  }
  return typical;
}

double sum_of(const Times& times, double WatchedTime::* field = &WatchedTime::seconds) {
  double sum = 0;
  for (const WatchedTime* time : times) {
    sum += time->*field;
  }
  return sum;
}

/// Like layers share a row, but for one that takes far longer than the others.
std::map<std::string, Times> rows_of(const WatchedRun& run, double whole) {
  std::map<std::string, std::map<std::string, Times>> alike;
  for (const WatchedTime& time : run) {
    alike[like_layers_of(time.layer)][time.layer].push_back(&time);
  }
  std::map<std::string, Times> rows;
  for (const auto& [pattern, layers] : alike) {
    std::vector<double> seconds;
    for (const auto& [layer, times] : layers) {
      seconds.push_back(sum_of(times));
    }
    const double usual = median(std::move(seconds));
    for (const auto& [layer, times] : layers) {
      const bool stands_out = sum_of(times) > std::max(1.5 * usual, usual + 0.005 * whole);
      std::ranges::copy(
          times, std::back_inserter(rows[stands_out || layers.size() == 1 ? layer : pattern]));
    }
  }
  return rows;
}

BreakdownRow row_of(const std::string& layer, const Times& times, double whole, bool on_gpu) {
  BreakdownRow row{.layer = layer, .share = sum_of(times) / whole, .kind = main_kind(times)};
  std::map<std::string, OperatorShare> operators;
  for (const WatchedTime* time : times) {
    if (time->name.empty()) {
      row.calls += time->calls;
    } else {
      OperatorShare& own = operators[time->name];
      own = {time->name, own.calls + time->calls, own.share + time->seconds / whole};
    }
  }
  for (auto& [name, own] : operators) {
    row.operators.push_back(std::move(own));
  }
  std::ranges::stable_sort(row.operators, std::greater(), &OperatorShare::share);
  row.operators.resize(std::min(row.operators.size(), kMaxOperators));
  if (on_gpu) {
    row.host_share = sum_of(times, &WatchedTime::host_seconds) / whole;
    row.idle_share = sum_of(times, &WatchedTime::idle_seconds) / whole;
  }
  if (const double least = sum_of(times, &WatchedTime::least_seconds);
      least > 0 && row.share > 0 && !row.kind.empty()) {
    row.roofline_share = least / sum_of(times);
  }
  return row;
}

}  // namespace

std::string like_layers_of(const std::string& path) {
  std::vector<std::string> names = split(path, '.');
  for (std::string& name : names) {
    name = parse_integer(name) ? "*" : name;
  }
  return join(names, ".");
}

std::string main_kind(std::span<const WatchedTime* const> times) {
  std::map<std::string, double> seconds;
  double all = 0;
  for (const WatchedTime* time : times) {
    seconds[time->kind] += time->seconds;
    all += time->seconds;
  }
  seconds.erase("");
  const auto most =
      std::ranges::find_if(seconds, [&](const auto& one) { return 2 * one.second > all; });
  return most == seconds.end() ? "" : most->first;
}

std::vector<BreakdownRow> breakdown_of(std::span<const WatchedRun> runs) {
  const WatchedRun run = typical_run(runs);
  Times all(run.size());
  std::ranges::transform(run, all.begin(), [](const WatchedTime& time) { return &time; });
  const double whole = sum_of(all);
  if (whole <= 0) {
    return {};
  }
  const bool on_gpu = sum_of(all, &WatchedTime::host_seconds) > 0;
  std::vector<std::pair<std::string, Times>> sorted;
  std::ranges::move(rows_of(run, whole), std::back_inserter(sorted));
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const auto& row) { return sum_of(row.second); });
  std::vector<BreakdownRow> rows;
  Times rest;
  for (const auto& [layer, times] : sorted) {
    if (rows.size() < kMaxRows) {
      rows.push_back(row_of(layer, times, whole, on_gpu));
    } else {
      std::ranges::copy(times, std::back_inserter(rest));
    }
  }
  if (!rest.empty()) {
    rows.push_back(row_of(kSmallerRows, rest, whole, on_gpu));
  }
  return rows;
}

}  // namespace torchlap::detail
