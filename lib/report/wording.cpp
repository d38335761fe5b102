#include "report/wording.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "results/identity.hpp"

namespace torchlap::detail {
namespace {

constexpr std::size_t kMaxWorkloadTables = 8;

std::string ratio_text(double ratio) {
  return ratio >= 0.1 && ratio < 10 ? fmt::format("{:.3f}", ratio) : format_number(ratio);
}

}  // namespace

bool is_sweep(const Results& results, std::size_t workloads) {
  return results.sweep || workloads > kMaxWorkloadTables;
}

bool pairs_calls(const WorkloadView& workload) {
  return std::ranges::count(workload.comparisons, Pairing::calls, &Comparison::pairing) > 0;
}

bool pairs_calls(const Results& results) {
  return std::ranges::count(results.comparisons, Pairing::calls, &Comparison::pairing) > 0;
}

std::vector<std::string> backends_of(const Results& results) {
  std::vector<std::string> backends;
  std::set<std::string_view> seen;
  for (const CellResult& cell : results.cells) {
    if (seen.insert(cell.backend).second) {
      backends.push_back(cell.backend);
    }
  }
  return backends;
}

std::vector<Column> columns_of(const Results& results) {
  if (!results.columns.empty()) {
    return results.columns;
  }
  constexpr std::string_view kSuffix = "_per_second";
  std::set<std::string> rates;
  for (const CellResult& cell : results.cells) {
    for (const auto& [name, metric] : cell.metrics) {
      if (name.ends_with(kSuffix)) {
        rates.insert(name);
      }
    }
  }
  std::vector<Column> columns;
  columns.reserve(rates.size());
  for (const std::string& name : rates) {
    std::string title = name.substr(0, name.size() - kSuffix.size());
    std::ranges::replace(title, '_', ' ');
    columns.push_back({name, title + "/s"});
  }
  return columns;
}

std::optional<std::string> what_is_dispatched(const WorkloadView& workload) {
  std::set<std::string> kinds;
  for (const CellResult* cell : workload.cells) {
    if (const auto note = cell->notes.find("dispatch"); note != cell->notes.end()) {
      kinds.insert(note->second);
    }
  }
  return kinds.size() == 1 ? std::optional(*kinds.begin()) : std::nullopt;
}

std::string describe_setup(const Results& results) {
  const Params& environment = results.environment;
  const std::string device = environment.get("device", "");
  std::vector<std::string> facts{environment.get("model", ""), environment.get("dtype", ""),
                                 environment.get("device_name", device)};
  const std::vector<std::string> had = cell_values(results, "threads");
  if (const auto threads = parse_integer(had.empty() ? environment.get("threads", "") : had[0]);
      threads && device == "cpu") {
    facts.push_back(had.size() > 1 ? join(had, " and ") + " threads"
                                   : format_count(*threads, "thread"));
  }
  if (!std::ranges::all_of(results.cells, is_checked)) {
    facts.emplace_back(std::ranges::any_of(results.cells,
                                           [](const CellResult& cell) {
                                             return is_ranked(cell) && is_checked(cell);
                                           })
                           ? "partly unchecked"
                           : "unchecked");
  }
  if (results.load_s >= 1e-3) {  // a lambda has nothing to load
    facts.push_back("loaded in " + format_seconds(*results.load_s));
  }
  std::erase(facts, "");
  return join(facts, ", ");
}

std::optional<std::string> unfair_work(const WorkloadView& workload, const Comparison& comparison) {
  const CellResult* baseline = cell_of(workload, comparison.baseline);
  const CellResult* cell = cell_of(workload, comparison.backend);
  return baseline != nullptr && cell != nullptr ? unfair_work(*baseline, *cell) : std::nullopt;
}

std::string metric_text(const CellResult& cell, const std::string& metric) {
  return column_text(cell.metrics, {.metric = metric});
}

std::string column_text(const std::map<std::string, Metric>& metrics, const Column& column) {
  const auto found = metrics.find(column.metric);
  if (found == metrics.end()) {
    return "";
  }
  const auto& [value, unit, better] = found->second;
  const bool titled = unit.ends_with("/s") && unit != "bytes/s" && column.title.ends_with(unit);
  return titled ? format_number(value) : format_quantity(value, unit);
}

std::string speedup_text(double speedup) { return ratio_text(speedup) + "x"; }

std::string interval_text(const Interval& interval) {
  if (!interval.low && !interval.high) {
    return "unbounded";
  }
  return fmt::format("{} to {}", interval.low ? ratio_text(*interval.low) : "0",
                     interval.high ? ratio_text(*interval.high) : "inf");
}

}  // namespace torchlap::detail
