#include "report/compose.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "core/quantities.hpp"
#include "core/unicode.hpp"
#include "report/answer.hpp"
#include "report/remarks.hpp"
#include "report/wording.hpp"
#include "report/workload_tables.hpp"
#include "results/identity.hpp"
#include "results/summary.hpp"

namespace torchlap::detail {
namespace {

constexpr std::size_t kSweepColumns = 2;

template <class List>
void extend(List& row, const std::type_identity_t<List>& more) {
  row.insert(row.end(), more.begin(), more.end());
}

/// The dtype and threads of each timed cell, for those of the two in which the study's cells
/// differ.
std::optional<Table> setup_table(const Results& results) {
  Table table{.header = {"workload", "backend"}};
  for (const char* key : {"dtype", "threads"}) {
    if (cell_values(results, key).size() > 1) {
      table.header.emplace_back(key);
    }
  }
  if (table.header.size() == 2) {
    return std::nullopt;
  }
  for (const CellResult& cell : results.cells) {
    if (cell.identity.empty()) {
      continue;
    }
    TableRow& row = table.rows.emplace_back(TableRow{cell.workload, cell.backend});
    for (const std::string& key : std::span(table.header).subspan(2)) {
      row.emplace_back(cell.identity.get(key, ""));
    }
  }
  return table;
}

/// One backend's part of a sweep's row: time or status, the columns, roofline, a lossy
/// backend's error, and configuration.
TableRow sweep_cells(const CellResult* cell, std::span<const Column> columns) {
  TableRow row;
  if (cell != nullptr && is_timed(*cell)) {
    row.emplace_back(metric_text(*cell, "median_time"));
    for (const Column& column : columns) {
      row.emplace_back(column_text(cell->metrics, column));
    }
    row.emplace_back(metric_text(*cell, "roofline_share"));
    row.emplace_back(is_lossy(*cell) ? metric_text(*cell, "error") : "");
    const auto configuration = cell->notes.find("configuration");
    row.emplace_back(configuration == cell->notes.end() ? "" : configuration->second);
  } else if (cell != nullptr) {
    row.emplace_back(cell->status);
  }
  row.resize(columns.size() + 4);
  return row;
}

std::string percent_interval(const Interval& interval) {
  return interval.low && interval.high
             ? fmt::format("{:.1f} to {:.1f}%", 100 * *interval.low, 100 * *interval.high)
             : "";
}

Row sweep_header(std::size_t backends, std::span<const Column> columns) {
  // The verdict comes early, as the end of a wide row may be out of sight.
  Row header{"workload", "verdict", "B speed / A", "95% interval", "paired by"};
  for (std::size_t i = 0; i < backends; ++i) {
    const std::string side = backends == 1 ? "" : std::array{"A ", "B "}.at(i);
    header.push_back(side + "time");
    for (const Column& column : columns) {
      header.push_back(side + column.title);
    }
    extend(header, {side + "roofline", side + "lossy, error", side + "configuration"});
  }
  return header;
}

/// `backends` holds A, and B if there is one.
Section sweep_section(const std::vector<WorkloadView>& workloads, const Row& backends,
                      std::span<const Column> columns) {
  const bool by_calls =
      std::ranges::any_of(workloads, [](const WorkloadView& one) { return pairs_calls(one); });
  Table table{.header = sweep_header(backends.size(), columns),
              .caption = by_calls ? "The times are of whole runs: noisier than paired calls, so do "
                                    "not rank by them"
                                  : ""};
  Comparisons shown;
  for (const WorkloadView& workload : workloads) {
    TableRow& row = table.rows.emplace_back(TableRow{workload.name});

    const CellResult* b = cell_of(workload, backends.back());
    const Comparison* comparison = b == nullptr ? nullptr : workload.comparison_of(*b);
    if (comparison != nullptr && comparison->baseline == backends.front()) {
      shown.push_back(comparison);
      extend(row, {comparison->verdict, format_quantity(100 * comparison->speedup, "%"),
                   percent_interval(comparison->interval),
                   std::string(by_calls ? to_string(comparison->pairing) : "")});
    }
    row.resize(5);
    for (const std::string& backend : backends) {
      extend(row, sweep_cells(cell_of(workload, backend), columns));
    }
  }
  table.drop_empty_columns();
  Section section{.title = backends.size() == 1
                               ? backends.front()
                               : fmt::format("A = {}, B = {}", backends.front(), backends.back()),
                  .tables = {std::move(table)}};
  if (auto parts = parts_table(shown, "workload", &Comparison::workload)) {
    parts->is_detail = true;
    section.tables.push_back(std::move(*parts));
  }
  return section;
}

TableRow summary_row(const BackendSummary& summary, const Column& column) {
  const auto unless_zero = [](std::int64_t count) {
    return count == 0 ? "" : std::to_string(count);
  };

  TableRow row{summary.backend,
               std::to_string(summary.ok),
               std::to_string(summary.failed),
               unless_zero(summary.skipped),
               unless_zero(summary.pending),
               column_text(summary.mean_metrics, column)};
  if (summary.ever_wrong) {
    row.emplace_back("not ranked: wrong");
  } else if (summary.speedup) {
    extend(row, {speedup_text(summary.speedup->geometric_mean),
                 interval_text(summary.speedup->interval)});
  }
  return row;
}

/// Where the backend gains and loses most. An estimate without that verdict names no workload.
void add_extremes(std::vector<Remark>& remarks, const BackendSummary& summary) {
  const Comparisons faster = with_verdict(summary.comparisons, Verdict::faster);
  const Comparisons slower = with_verdict(summary.comparisons, Verdict::slower);
  const auto add = [&](std::string_view verb, const Comparison* comparison) {
    remarks.push_back({fmt::format("{} {} most on {}", printable(summary.backend), verb,
                                   shorten(printable(comparison->workload), 200))});
  };
  if (!faster.empty() && !summary.ever_wrong) {
    add("gains", std::ranges::max(faster, {}, &Comparison::speedup));
  }
  if (!slower.empty()) {
    add("loses", std::ranges::min(slower, {}, &Comparison::speedup));
  }
}

/// The spread of the speedups says little over a few workloads, so only a sweep has it.
Section summary_section(const Results& results, const Column& column, std::size_t workloads) {
  Table totals{.header = {"backend", "succeeded", "failed", "skipped", "pending",
                          "mean " + column.title, "overall speedup", "95% interval"}};
  Table spread{.header = {"backend", "faster", "slower", "same", "unresolved", "mean", "geomean",
                          "median", "highest", "lowest"}};
  Section section{
      .title = "Summary of " + format_count(static_cast<std::int64_t>(workloads), "workload"),
      .is_summary = true};
  for (const BackendSummary& summary : summarise(results)) {
    totals.rows.push_back(summary_row(summary, column));
    if (!summary.speedup || !is_sweep(results, workloads)) {
      continue;
    }
    const OverallSpeedup& overall = *summary.speedup;
    TableRow& row = spread.rows.emplace_back(TableRow{summary.backend});
    for (const Verdict verdict :
         {Verdict::faster, Verdict::slower, Verdict::same, Verdict::unresolved}) {
      row.emplace_back(std::to_string(count_verdicts(summary.comparisons, verdict)));
    }
    for (const double speedup : {overall.mean, overall.geometric_mean, overall.median,
                                 overall.best->speedup, overall.worst->speedup}) {
      row.emplace_back(speedup_text(speedup));
    }
    add_extremes(section.remarks, summary);
  }
  if (pairs_calls(results)) {
    totals.caption = "The means are of whole runs: noisier than the speedups from paired calls";
  }
  totals.drop_empty_columns();
  section.tables.push_back(std::move(totals));
  if (!spread.rows.empty()) {
    section.tables.push_back(std::move(spread));
  }
  return section;
}

}  // namespace

Document compose(const Results& results) {
  Document document{.title = results.study, .subtitle = describe_setup(results)};
  const std::vector<WorkloadView> workloads = by_workload(results);
  document.answer = answer_of(results, workloads);
  const std::vector<Column> columns = columns_of(results);
  if (!is_sweep(results, workloads.size())) {
    const std::set<std::string> repeated = repeated_warnings(workloads);
    for (const WorkloadView& workload : workloads) {
      document.sections.push_back({.title = workload.name.empty() ? "(unnamed)" : workload.name,
                                   .tables = workload_tables(workload, columns),
                                   .remarks = workload_remarks(workload, repeated)});
    }
  } else if (!workloads.empty()) {
    const auto leading = std::span(columns).first(std::min(columns.size(), kSweepColumns));
    Row backends = backends_of(results);
    // A table of nothing but "skipped" would say no more than its remark.
    const auto never_ran = [&](const std::string& backend) {
      return std::ranges::all_of(results.cells, [&](const CellResult& cell) {
        return cell.backend != backend || cell.status == Status::skipped;
      });
    };
    backends.erase(std::remove_if(backends.begin() + 1, backends.end(), never_ran), backends.end());
    for (std::size_t b = backends.size() > 1 ? 1 : 0; b < backends.size(); ++b) {
      document.sections.push_back(sweep_section(
          workloads, b == 0 ? backends : Row{backends.front(), backends[b]}, leading));
    }
    document.sections.back().remarks = sweep_remarks(
        workloads, std::ranges::count(leading, "dispatch_count", &Column::metric) > 0);
  }
  if (std::optional<Table> setup = setup_table(results)) {
    document.sections.push_back(
        {.title = "What each cell ran with", .tables = {std::move(*setup)}});
  }
  if (workloads.size() > 1) {
    document.sections.push_back(
        summary_section(results, columns.empty() ? Column{"median_time", "time"} : columns.front(),
                        workloads.size()));
  }
  if (std::vector<Remark> remarks = study_remarks(results); !remarks.empty()) {
    document.sections.push_back({.remarks = std::move(remarks)});
  }
  return document;
}

}  // namespace torchlap::detail
