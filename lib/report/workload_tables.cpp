#include "report/workload_tables.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "core/quantities.hpp"
#include "report/explanations.hpp"
#include "report/losses.hpp"
#include "report/wording.hpp"

namespace torchlap::detail {
namespace {

/// How many of the study's columns go beside the times.
constexpr std::size_t kLeadingColumns = 3;

std::string spread_text(const CellResult& cell) {
  const auto deviation = cell.metric("mad_time");
  const double median = cell.metric("median_time").value_or(0);
  return deviation && median > 0 ? format_quantity(100 * *deviation / median, "%") : "";
}

/// Where calls were paired, the speedups and the times come from different runs. A few whole runs
/// can disagree with the speedup by chance, so the times are then left to `whole_run_table`.
Table verdict_table(const WorkloadView& workload, std::span<const Column> columns) {
  const bool by_calls = pairs_calls(workload);
  const bool mixed =
      by_calls && std::ranges::any_of(workload.comparisons, [](const Comparison* one) {
        return one->pairing != Pairing::calls;
      });
  Table table{.header = {"backend", "status", "speedup", "95% interval", "verdict", "paired by"}};
  if (by_calls) {
    table.caption = mixed ? "Speedup of the whole run"
                          : "Speedup of the whole run, from paired attention calls";
  }
  Row time_titles{"median", "spread"};
  std::ranges::transform(columns, std::back_inserter(time_titles), &Column::title);
  table.header.insert(table.header.begin() + 2, time_titles.begin(), time_titles.end());
  for (const CellResult* cell : workload.cells) {
    TableRow& row = table.rows.emplace_back(TableRow{cell->backend, status_entry(*cell)});
    if (!is_timed(*cell)) {
      continue;
    }
    if (!by_calls) {
      row.insert(row.end(), {metric_text(*cell, "median_time"), spread_text(*cell)});
      for (const Column& column : columns) {
        row.emplace_back(column_text(cell->metrics, column));
      }
    }
    row.resize(2 + time_titles.size());
    if (const Comparison* comparison = workload.comparison_of(*cell)) {
      row.insert(row.end(),
                 {speedup_text(comparison->speedup), interval_text(comparison->interval),
                  comparison->verdict, std::string(mixed ? to_string(comparison->pairing) : "")});
    } else if (workload.is_baseline(*cell)) {
      row.insert(row.end(), {"", "", {"baseline", Tone::quiet}});
    }
  }
  table.drop_empty_columns();
  return table;
}

std::string range_text(const std::vector<double>& seconds) {
  const auto [low, high] = std::ranges::minmax(seconds);
  return seconds.size() == 1 ? ""
                             : fmt::format("{} to {}", format_seconds(low), format_seconds(high));
}

Table whole_run_table(const WorkloadView& workload, std::span<const Column> columns) {
  Table table{.header = {"backend", "runs", "median", "range"},
              .foldable = true,
              .caption = "Whole runs: noisier than paired calls, so do not rank by these times"};
  for (const Column& column : columns) {
    table.header.push_back(column.title);
  }
  for (const CellResult* cell : workload.cells) {
    if (!is_ranked(*cell)) {
      continue;
    }
    TableRow& row = table.rows.emplace_back(
        TableRow{cell->backend, std::to_string(cell->samples_s.size()),
                 metric_text(*cell, "median_time"), range_text(cell->samples_s)});
    for (const Column& column : columns) {
      row.emplace_back(column_text(cell->metrics, column));
    }
  }
  table.drop_empty_columns();
  return table;
}

/// "+4.1% (3.8 to 4.4)".
std::string part_text(const PartCost& part) {
  const auto& [low, high] = part.interval;
  const double size =
      std::max(std::abs(low.value_or(part.extra)), std::abs(high.value_or(part.extra)));
  const int decimals = size < 0.002 ? 2 : 1;
  const double scale = std::pow(10, decimals);
  // Adding zero turns -0 into 0.
  const auto percent = [&](double share) { return std::round(100 * share * scale) / scale + 0.0; };
  return fmt::format(
      "{:+.{}f}% ({})", percent(part.extra), decimals,
      low && high ? fmt::format("{0:.{2}f} to {1:.{2}f}", percent(*low), percent(*high), decimals)
                  : "unbounded");
}

/// The study's further columns, then what any study may have measured.
std::vector<Column> detail_columns(const std::vector<Column>& own, const std::string& counted) {
  const auto further = std::span(own).subspan(std::min(own.size(), kLeadingColumns));
  std::vector<Column> columns(further.begin(), further.end());
  for (const Column& column : std::vector<Column>{{"cold_time", "cold"},
                                                  {"p95_time", "p95"},
                                                  {"host_time", "host time"},
                                                  {"peak_memory_bytes", "peak memory"},
                                                  {"dispatch_count", counted},
                                                  {"roofline_share", "of roofline"},
                                                  {"gpu_utilization", "GPU busy"}}) {
    if (std::ranges::find(own, column.metric, &Column::metric) == own.end()) {
      columns.push_back(column);
    }
  }
  return columns;
}

std::string stage_text(const StageTime& stage) {
  return stage.count > 1 ? fmt::format("{} x {}", format_quantity(stage.count, ""),
                                       format_seconds(stage.seconds / stage.count))
                         : format_seconds(stage.seconds);
}

Table detail_table(const WorkloadView& workload, const std::vector<Column>& columns) {
  Table table{.header = {"backend"}, .foldable = true, .is_detail = true};
  for (const Column& column : columns) {
    table.header.push_back(column.title);
  }
  std::map<std::string, std::size_t> stage_columns;
  for (const CellResult* cell : workload.cells) {
    if (!is_timed(*cell)) {
      continue;
    }
    TableRow& row = table.rows.emplace_back(TableRow{cell->backend});
    for (const Column& column : columns) {
      row.emplace_back(column_text(cell->metrics, column));
    }
    for (const StageTime& stage : cell->stages) {
      const auto [entry, is_new] = stage_columns.try_emplace(stage.name, table.header.size());
      if (is_new) {
        table.header.push_back(stage.name);
      }
      row.resize(table.header.size());
      row[entry->second] = stage_text(stage);
    }
  }
  table.drop_empty_columns();
  return table;
}

}  // namespace

std::optional<Table> parts_table(const Comparisons& comparisons, const std::string& heading,
                                 std::string Comparison::* name) {
  Table table{.header = {heading}, .foldable = true};
  for (const Comparison* comparison : comparisons) {
    // Parts that whole runs have overruled would not add up to the speedup.
    if (comparison->parts.empty() ||
        std::ranges::count(comparison->warnings, "overruled", &Warning::kind) > 0) {
      continue;
    }
    table.caption =
        fmt::format("Where it wins (-) and loses (+): extra time, as a share of a run of {}",
                    name_text(comparison->baseline));
    TableRow& row = table.rows.emplace_back(TableRow{comparison->*name});
    for (const PartCost& part : comparison->parts) {
      const auto column =
          std::find(table.header.begin() + 1, table.header.end(), part.part) - table.header.begin();
      if (column == std::ssize(table.header)) {
        table.header.push_back(part.part);
      }
      row.resize(table.header.size());
      row[column] = part_text(part);
    }
  }
  table.drop_empty_columns();
  return table.rows.empty() ? std::nullopt : std::optional(std::move(table));
}

std::vector<Table> workload_tables(const WorkloadView& workload, std::vector<Column> columns) {
  const std::string counted = what_is_dispatched(workload).value_or("dispatches");
  if (const auto own = std::ranges::find(columns, "dispatch_count", &Column::metric);
      own != columns.end()) {
    own->title = counted;
  }
  const auto leading = std::span(columns).first(std::min(columns.size(), kLeadingColumns));
  std::vector<Table> tables{verdict_table(workload, leading)};
  if (auto parts = parts_table(workload.comparisons, "backend", &Comparison::backend)) {
    tables.push_back(std::move(*parts));
  }
  if (pairs_calls(workload)) {
    tables.push_back(whole_run_table(workload, leading));
  }
  if (auto losses = loss_table(workload)) {
    tables.push_back(std::move(*losses));
  }
  if (Table details = detail_table(workload, detail_columns(columns, counted));
      details.header.size() > 1) {
    tables.push_back(std::move(details));
  }
  std::ranges::move(explanation_tables(workload), std::back_inserter(tables));
  return tables;
}

}  // namespace torchlap::detail
