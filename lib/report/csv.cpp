#include "report/csv.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "report/document.hpp"
#include "results/analysis.hpp"
#include "results/identity.hpp"

namespace torchlap::detail {
namespace {

/// The names that any cell has.
struct CsvColumns {
  std::set<std::string> metrics;
  std::set<std::string> stages;
  std::set<std::string> notes;
  std::set<std::string> params;
};

CsvColumns csv_columns(const Results& results) {
  CsvColumns columns;
  for (const CellResult& cell : results.cells) {
    for (const auto& [name, metric] : cell.metrics) {
      columns.metrics.insert(name);
    }
    for (const StageTime& stage : cell.stages) {
      columns.stages.insert(stage.name);
    }
    for (const auto& [name, note] : cell.notes) {
      columns.notes.insert(name);
    }
    for (const auto& [name, value] : cell.params.items()) {
      columns.params.insert(name);
    }
  }
  return columns;
}

Row csv_header(const CsvColumns& columns) {
  Row row = split(
      "workload,backend,params,status,reason,samples,baseline,paired,speedup,speedup_low,speedup_"
      "high,total_ratio,verdict",
      ',');
  for (const std::string& name : columns.metrics) {
    row.push_back(csv_text(name));
  }
  for (const std::string& name : columns.stages) {
    row.push_back(csv_text("stage:" + name));
  }
  for (const std::string& name : columns.notes) {
    row.push_back(csv_text("note:" + name));
  }
  for (const std::string& name : columns.params) {
    row.push_back(csv_text("param:" + name));
  }
  row.insert(row.end(), {"dtype", "threads", "checked", "warnings", "pairing"});
  return row;
}

Row csv_row(const CellResult& cell, const Comparison* comparison, const CsvColumns& columns) {
  Row row{csv_text(cell.workload),
          csv_text(cell.backend),
          csv_text(cell.params.to_string()),
          std::string(to_string(cell.status)),
          csv_text(cell.reason),
          std::to_string(cell.samples_s.size())};
  std::vector<std::string> warnings(cell.warnings.begin(), cell.warnings.end());
  Row compared(7);
  if (comparison != nullptr) {
    compared = {csv_text(comparison->baseline),
                comparison->paired ? "true" : "false",
                csv_number(comparison->speedup),
                csv_number(comparison->interval.low),
                csv_number(comparison->interval.high),
                csv_number(comparison->total_ratio),
                std::string(to_string(comparison->verdict))};
    warnings.insert(warnings.end(), comparison->warnings.begin(), comparison->warnings.end());
  }
  row.insert(row.end(), compared.begin(), compared.end());
  for (const std::string& name : columns.metrics) {
    row.push_back(csv_number(cell.metric(name)));
  }
  for (const std::string& name : columns.stages) {
    const auto stage = std::ranges::find(cell.stages, name, &StageTime::name);
    row.push_back(stage == cell.stages.end() ? "" : csv_number(stage->seconds));
  }
  for (const std::string& name : columns.notes) {
    const auto note = cell.notes.find(name);
    row.push_back(note == cell.notes.end() ? "" : csv_text(note->second));
  }
  const Params params = Params().update(cell.params);  // to report one is not to read it
  for (const std::string& name : columns.params) {
    const std::string value = params.get(name, "");
    row.push_back(parse_real(value) && printable(value) == value ? value : csv_text(value));
  }
  row.push_back(csv_text(cell.identity.get("dtype", "")));
  row.push_back(csv_text(cell.identity.get("threads", "")));
  row.emplace_back(!is_timed(cell) ? "" : is_checked(cell) ? "true" : "false");
  row.push_back(csv_text(join(warnings, "; ")));
  row.emplace_back(comparison == nullptr ? "" : to_string(comparison->pairing));
  return row;
}

}  // namespace

std::string csv_text(std::string_view text) {
  std::string field = printable(text);
  if (trim(field).find_first_of("=+-@") == 0) {
    field.insert(0, 1, '\'');
  }
  // In some locales a spreadsheet splits at semicolons.
  if (field.find_first_of(",;\"") == std::string::npos) {
    return field;
  }
  std::string quoted = "\"";
  for (const char c : field) {
    quoted.append(c == '"' ? 2 : 1, c);
  }
  return quoted + '"';
}

std::string csv_number(std::optional<double> value) {
  return value && std::isfinite(*value) ? fmt::format("{}", *value) : "";
}

std::string to_csv(const Results& results) {
  const CsvColumns columns = csv_columns(results);
  std::string text = join(csv_header(columns), ",") + '\n';
  for (const WorkloadView& workload : by_workload(results)) {
    for (const CellResult* cell : workload.cells) {
      text += join(csv_row(*cell, workload.comparison_of(*cell), columns), ",");
      text += '\n';
    }
  }
  return text;
}

}  // namespace torchlap::detail
