#include "report/call_tables.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/quantities.hpp"
#include "report/losses.hpp"
#include "report/phrases.hpp"
#include "report/wording.hpp"

namespace torchlap::detail {
namespace {

Table call_verdict_table(const WorkloadView& workload) {
  const bool mixed = std::ranges::any_of(workload.comparisons, [](const Comparison* comparison) {
    return comparison->pairing != Pairing::calls;
  });
  Table table{.header = {"backend", "status", "speedup", "95% interval", "verdict", "paired by"},
              .caption = mixed ? "Speedup of the whole run"
                               : "Speedup of the whole run, from paired attention calls"};
  for (const CellResult* cell : workload.cells) {
    TableRow& row = table.rows.emplace_back(TableRow{cell->backend, status_entry(*cell)});
    if (const Comparison* comparison = workload.comparison_of(*cell)) {
      row.insert(row.end(),
                 {speedup_text(comparison->speedup), interval_text(comparison->interval),
                  comparison->verdict, std::string(mixed ? to_string(comparison->pairing) : "")});
    } else if (workload.comparisons.front()->baseline == cell->backend) {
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

}  // namespace

std::optional<Table> parts_table(std::span<const Comparison* const> comparisons,
                                 const std::string& heading, std::string Comparison::* name) {
  Table table{.header = {heading}, .foldable = true};
  for (const Comparison* comparison : comparisons) {
    // Parts that whole runs have overruled would not add up to the speedup.
    if (comparison->parts.empty() || comparison->pairing != Pairing::calls) {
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

std::vector<Table> call_tables(const WorkloadView& workload, std::span<const Column> columns) {
  std::vector<Table> tables{call_verdict_table(workload)};
  if (auto parts = parts_table(workload.comparisons, "backend", &Comparison::backend)) {
    tables.push_back(std::move(*parts));
  }
  tables.push_back(whole_run_table(workload, columns));
  return tables;
}

}  // namespace torchlap::detail
