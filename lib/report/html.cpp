#include "report/html.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "report/charts/charts.hpp"
#include "report/compose.hpp"
#include "report/explanations_html.hpp"
#include "report/losses_html.hpp"
#include "report/wording.hpp"
#include "report/xml.hpp"

namespace torchlap::detail {
namespace {

constexpr std::string_view kHtmlHead = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff; max-width: 1400px;
       margin: 0 auto; padding: 24px; overflow-wrap: anywhere }
h1 { margin: 0 }
h2 { margin: 36px 0 8px; border-bottom: 1px solid #d1d9e0 }
h3 { margin: 20px 0 6px; font-size: 16px }
p, ul { color: #59636e; margin: 6px 0 }
ul { font-size: 14px; padding-left: 20px }
summary { cursor: pointer; margin: 6px 0; color: #59636e; font-size: 14px }
summary h2 { display: inline; border: 0; color: #1f2328; font-size: 22px }
body > details.part { margin-top: 24px }
.answer { margin: 16px 0; padding: 10px 16px; max-width: 868px; background: #f6f8fa;
          border-left: 4px solid #0072b2 }
.answer p { color: #1f2328; font-size: 20px; font-weight: 600; line-height: 1.35 }
.answer ul { color: #1f2328; font-size: 15px }
.caption { font-size: 14px; margin-bottom: 0 }
.chart { overflow-x: auto }
.chart svg { min-width: 760px }
.narrow { display: none }
svg { display: block; max-width: 100%; height: auto; margin: 12px 0 }
.table { overflow: auto; max-height: 620px; margin: 6px 0 14px }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 4px 10px; text-align: left; border-bottom: 1px solid #e4e7eb; white-space: nowrap }
th { position: sticky; top: 0; background: #f6f8fa; white-space: normal; overflow-wrap: normal }
.long { white-space: normal; min-width: 300px }
.excerpt td { white-space: pre-wrap; vertical-align: top; width: 430px }
.excerpt img { width: 256px; max-width: 100% }
.number { text-align: right }
.good { color: #00704f; font-weight: 600 }
.bad { color: #c62828; font-weight: 600 }
.quiet { color: #59636e }
@media (max-width: 700px) {
  body { padding: 12px }
  .answer p { font-size: 17px }
  th, td { padding: 4px 6px }
  .wide { display: none }
  .narrow { display: block }
}
)";

/// How many of a sweep's workloads get a panel of samples.
constexpr std::size_t kMaxSamplePanels = 8;

std::string style_of(const TableEntry& entry, bool numeric) {
  if (entry.tone == Tone::plain) {
    return entry.text.size() > 36 ? "long" : numeric ? "number" : "";
  }
  const char* tone = entry.tone == Tone::good ? "good" : entry.tone == Tone::bad ? "bad" : "quiet";
  return fmt::format("{}{}", tone, numeric ? " number" : "");
}

std::string html_of(const Table& table) {
  const std::vector<bool> numeric = table.numeric_columns();
  std::string html = table.caption.empty()
                         ? ""
                         : fmt::format("<p class=\"caption\">{}</p>\n", xml_text(table.caption));
  html += "<div class=\"table\"><table>\n<tr>";
  for (std::size_t i = 0; i < numeric.size(); ++i) {
    html += fmt::format("<th{}>{}</th>", numeric[i] ? " class=\"number\"" : "",
                        xml_text(table.header[i]));
  }
  for (const TableRow& row : table.rows) {
    html += "</tr>\n<tr>";
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string style = style_of(row[i], numeric[i]);
      html += style.empty() ? "<td>" : fmt::format("<td class=\"{}\">", style);
      html += fmt::format("{}</td>", xml_text(row[i].text));
    }
  }
  return html + "</tr>\n</table></div>\n";
}

/// Closed until the reader opens it.
std::string disclosure(const std::string& summary, const std::string& content) {
  return fmt::format("<details><summary>{}</summary>\n{}</details>\n", xml_text(summary), content);
}

/// On a narrow screen it scrolls, as shrinking would leave its text too small to read.
std::string chart_html(const Drawing& drawing) {
  return fmt::format("<div class=\"chart\">{}</div>\n", to_svg(drawing));
}

std::string remarks_html(const std::vector<Remark>& remarks, Hidden hidden) {
  std::string items;
  std::int64_t count = 0;
  for (const Remark& remark : remarks) {
    if (remark.hidden == hidden) {
      std::vector<std::string> lines = split(trim(remark.text), '\n');
      std::ranges::transform(lines, lines.begin(), xml_text);
      items += fmt::format("<li>{}</li>\n", join(lines, "<br>"));
      ++count;
    }
  }
  if (count == 0) {
    return "";
  }
  const std::string list = fmt::format("<ul>\n{}</ul>\n", items);
  return hidden == Hidden::never
             ? list
             : disclosure(format_count(count, hidden == Hidden::as_note ? "note" : "warning"),
                          list);
}

std::string html_of(const Section& section) {
  std::string html =
      section.title.empty() ? "" : fmt::format("<h3>{}</h3>\n", xml_text(section.title));
  std::string details;
  for (const Table& table : section.tables) {
    std::string& place = table.is_detail ? details : html;
    place += html_of(table);
  }
  html += remarks_html(section.remarks, Hidden::never);
  html += details.empty() ? "" : disclosure("Details", details);
  html += remarks_html(section.remarks, Hidden::as_note);
  return html + remarks_html(section.remarks, Hidden::as_warning);
}

std::string html_of(const Answer& answer) {
  std::string items;
  const auto add = [&](const std::vector<std::string>& lines, std::string_view attributes) {
    for (const std::string& line : lines) {
      items += fmt::format("<li{}>{}</li>\n", attributes, xml_text(line));
    }
  };
  add(answer.lines, "");
  add(answer.faults, " class=\"bad\"");
  add(answer.notes, " class=\"quiet\"");
  return fmt::format("<div class=\"answer\">\n<p>{}</p>\n{}</div>\n", xml_text(answer.headline),
                     items.empty() ? "" : fmt::format("<ul>\n{}</ul>\n", items));
}

/// What holds for the whole run comes first, and a sweep's summary before its cases.
std::string verdicts_html(Document document, bool sweep) {
  std::ranges::stable_sort(document.sections, {}, [&](const Section& section) {
    return section.title.empty() ? 0 : sweep && section.is_summary ? 1 : 2;
  });
  std::string html;
  for (const Section& section : document.sections) {
    html += html_of(section);
  }
  return html;
}

/// The workloads on which the backends differ most.
Workloads most_telling(Workloads workloads) {
  std::ranges::stable_sort(workloads, std::greater(), [](const WorkloadView& workload) {
    double most = baseline_of(workload) != nullptr ? 0 : -1;
    for (const Comparison* comparison : workload.comparisons) {
      most = std::max(most, std::abs(std::log(comparison->speedup)));
    }
    return most;
  });
  workloads.resize(kMaxSamplePanels);
  return workloads;
}

Table metrics_table(const WorkloadView& workload) {
  Table table{.header = {"metric"}};
  std::set<std::string> names;
  for (const CellResult* cell : workload.cells) {
    table.header.push_back(cell->backend);
    for (const auto& [name, metric] : cell->metrics) {
      names.insert(name);
    }
  }
  for (const std::string& name : names) {
    TableRow& row = table.rows.emplace_back(TableRow{name});
    for (const CellResult* cell : workload.cells) {
      row.emplace_back(is_timed(*cell) ? metric_text(*cell, name) : "");
    }
  }
  table.drop_empty_columns();
  return table;
}

std::string samples_html(const Results& results, const Workloads& all) {
  const Workloads shown = all.size() > kMaxSamplePanels ? most_telling(all) : all;
  const std::optional<Drawing> strips = sample_strips(results, shown);
  if (!strips) {
    return "<p>No cell has samples.</p>\n";
  }
  std::string html = shown.size() == all.size()
                         ? ""
                         : fmt::format(
                               "<p>The {} workloads on which the backends differ most. "
                               "results.json has the samples of all {}.</p>\n",
                               shown.size(), all.size());
  html += chart_html(*strips);
  for (const WorkloadView& workload : shown) {
    html += disclosure("Every metric of " + workload.name, html_of(metrics_table(workload)));
  }
  return html;
}

Params with_packages(const Results& results) {
  Params all = results.environment;
  for (const CellResult& cell : results.cells) {
    for (const auto& [name, version] : cell.packages) {
      all.set(results.compares_builds ? fmt::format("{} package {}", cell.backend, name)
                                      : "package " + name,
              version);
    }
  }
  return all;
}

std::string environment_html(const Params& environment) {
  std::string html = "<div class=\"chart\"><table>\n";
  for (const auto& [name, value] : environment.items()) {
    html += fmt::format("<tr><td class=\"quiet\">{}</td><td class=\"long\">{}</td></tr>\n",
                        xml_text(name), xml_text(Params::to_string(value)));
  }
  return html + "</table></div>\n";
}

/// Takes the chart of speedups out of `charts`. A phone gets a layout of its own where there is
/// one.
std::string speedups_html(const Results& results, const Workloads& workloads,
                          std::vector<NamedChart>& charts) {
  if (charts.front().name != "speedups" && charts.front().name != "ratios") {
    return "";
  }
  const NamedChart chart = std::move(charts.front());
  charts.erase(charts.begin());
  if (chart.name == "ratios") {
    return to_svg(chart.drawing);  // whole, as one side of parity alone would mislead
  }
  return fmt::format("<div class=\"wide\">{}</div>\n<div class=\"narrow\">{}</div>\n",
                     to_svg(chart.drawing),
                     to_svg(*speedup_intervals(results, workloads, ChartWidth::narrow)));
}

std::string closed_part(std::string_view heading, const std::string& content) {
  return fmt::format("<details class=\"part\"><summary><h2>{}</h2></summary>\n{}</details>\n",
                     heading, content);
}

}  // namespace

std::vector<NamedChart> charts_of(const Results& results) {
  const Workloads workloads = by_workload(results);
  std::vector<NamedChart> charts;
  const auto add = [&](const char* name, std::optional<Drawing> drawing) {
    if (drawing) {
      charts.push_back({name, std::move(*drawing)});
    }
  };
  if (is_sweep(results, workloads.size())) {
    add("ratios", sweep_ratios(results, workloads));
    add("scaling", scaling_lines(results, workloads));
    add("errors", speed_against_error(results, workloads));
    add("layers", error_against_depth(results, workloads));
    add("times", sweep_times(results, workloads));
  } else {
    add("speedups", speedup_intervals(results, workloads));
    add("scaling", scaling_lines(results, workloads));
    add("errors", speed_against_error(results, workloads));
    add("layers", error_against_depth(results, workloads));
    add("times", time_bars(results, workloads));
    add("stages", stage_bars(results, workloads));
  }
  return charts;
}

std::string to_html(const Results& results) {
  const Workloads workloads = by_workload(results);
  std::string html = fmt::format(
      "{0}{3}</style>\n<title>{1}: torchlap "
      "report</title>\n</head>\n<body>\n<h1>{1}</h1>\n<p>{2}</p>\n",
      kHtmlHead, xml_text(results.study), xml_text(describe_setup(results)), kExplanationStyle);
  Document document = compose(results);
  std::vector<NamedChart> charts = charts_of(results);
  html += html_of(document.answer);
  html += speedups_html(results, workloads, charts);
  html += explanations_html(workloads);
  html += "<h2>Verdicts</h2>\n" +
          verdicts_html(std::move(document), is_sweep(results, workloads.size()));
  html += losses_html(workloads);
  html += "<h2>Charts</h2>\n";
  if (!can_draw_png()) {
    html +=
        "<p>This torchlap was built without Cairo, so it writes charts as SVG and not as "
        "PNG.</p>\n";
  }
  for (const NamedChart& chart : charts) {
    html += chart_html(chart.drawing);
  }
  html += closed_part("Samples", samples_html(results, workloads));
  html += closed_part("Environment", environment_html(with_packages(results)));
  return html + "</body>\n</html>\n";
}

}  // namespace torchlap::detail
