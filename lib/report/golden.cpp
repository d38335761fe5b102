#include "torchlap/report/golden.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/files.hpp"
#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "report/document.hpp"
#include "report/own_files.hpp"
#include "report/xml.hpp"

namespace torchlap {
namespace detail {
namespace {

/// GitHub drops a step's summary that is over 1 MiB.
constexpr std::size_t kMaxSummaryBytes = 900'000;

struct CheckKind {
  std::string_view metric;
  std::string_view section;
  /// Tells the rows of one section apart.
  std::string_view part;
  std::string_view unit;
};

constexpr std::array kCheckKinds{CheckKind{"median_time", "Time", "median", "s"},
                                 CheckKind{"mean_time", "Time", "mean", "s"},
                                 CheckKind{"dispatch_count", "Dispatch count", "", ""},
                                 CheckKind{"code_bytes", "Size (bytes)", "code", ""},
                                 CheckKind{"weight_bytes", "Size (bytes)", "weights", ""},
                                 CheckKind{"peak_memory_bytes", "Peak memory (bytes)", "", ""},
                                 CheckKind{"error", "Relative error", "", ""},
                                 CheckKind{"outputs", "Outputs", "", ""}};

TableRow check_row(const GoldenCheck& check, const CheckKind& kind) {
  if (kind.metric == "outputs") {
    return {check.workload, check.backend, "", "", "", "", "", check.passed ? "pass" : "FAIL"};
  }
  const auto text = [&](std::optional<double> value) {
    return !value                   ? ""
           : kind.metric == "error" ? format_number(*value)
           : kind.unit.empty()      ? fmt::format("{:.0f}", *value)
                                    : format_quantity(*value, kind.unit);
  };
  return {check.workload,
          check.backend,
          std::string(kind.part),
          check.current ? text(check.current) : "none",
          text(check.golden),
          check.limit == check.golden && kind.unit.empty() ? "" : text(check.limit),
          check.current && check.golden > 0
              ? fmt::format("{:+.1f}%", 100 * (*check.current / *check.golden - 1))
              : "",
          check.passed ? "pass" : "FAIL"};
}

Section checks_section(const GoldenReport& report, std::string_view title) {
  Table table{
      .header = {"workload", "backend", "of", "current", "golden", "limit", "change", "result"}};
  for (const GoldenCheck& check : report.checks) {
    const auto kind = std::ranges::find(kCheckKinds, check.metric, &CheckKind::metric);
    if (kind != kCheckKinds.end() && kind->section == title) {
      table.rows.push_back(check_row(check, *kind));
    }
  }
  if (table.rows.empty()) {
    return {.title = std::string(title), .remarks = {{"no goldens"}}};
  }
  table.drop_empty_columns();
  return {.title = std::string(title), .tables = {std::move(table)}};
}

Document golden_document(const GoldenReport& report) {
  const std::vector<std::string> failures = report.failures();
  Document document{
      .title = fmt::format("Golden values of {}", report.study),
      .subtitle = fmt::format("{} on {}: {} of {} failed", report.passed() ? "passed" : "FAILED",
                              report.device, failures.size(),
                              format_count(std::ssize(report.checks), "check"))};
  for (const CheckKind& kind : kCheckKinds) {
    // Many golden files have neither, and that is not worth a line.
    if ((kind.metric == "error" || kind.metric == "outputs") &&
        std::ranges::count(report.checks, kind.metric, &GoldenCheck::metric) == 0) {
      continue;
    }
    if (document.sections.empty() || document.sections.back().title != kind.section) {
      document.sections.push_back(checks_section(report, kind.section));
    }
  }
  if (!report.notes.empty()) {
    document.sections.push_back({.title = "Notes", .remarks = as_remarks(report.notes)});
  }
  if (!failures.empty()) {
    document.sections.push_back(
        {.title = "Failures", .remarks = as_remarks(failures), .is_summary = true});
  }
  return document;
}

/// The outcome and as many failures as fit, where the whole does not.
std::string step_summary(Document document) {
  std::string markdown = to_markdown(document);
  if (markdown.size() <= kMaxSummaryBytes) {
    return markdown;
  }
  std::erase_if(document.sections, [](const Section& section) { return !section.is_summary; });
  document.subtitle += ". The whole summary is too long to show here, and is in job_summary.md.";
  markdown = to_markdown(document);
  return markdown.substr(0, markdown.rfind('\n', kMaxSummaryBytes) + 1);
}

std::string to_junit(const GoldenReport& report) {
  pugi::xml_document document;
  pugi::xml_node declaration = document.append_child(pugi::node_declaration);
  set_attribute(declaration, "version", "1.0");
  set_attribute(declaration, "encoding", "UTF-8");
  pugi::xml_node suites = document.append_child("testsuites");
  pugi::xml_node suite = suites.append_child("testsuite");
  set_attribute(suite, "name", fmt::format("{} on {}", report.study, report.device));
  for (pugi::xml_node counted : {suites, suite}) {
    counted.append_attribute("tests") = report.checks.size();
    counted.append_attribute("failures") =
        std::ranges::count(report.checks, false, &GoldenCheck::passed);
    counted.append_attribute("errors") = 0;
  }
  for (const GoldenCheck& check : report.checks) {
    std::vector<std::string> name{check.workload, check.backend, check.metric};
    std::erase(name, "");
    pugi::xml_node test = suite.append_child("testcase");
    set_attribute(test, "classname", report.study);
    set_attribute(test, "name", join(name, "/"));
    if (!check.passed) {
      const pugi::xml_node failure = test.append_child("failure");
      set_attribute(failure, "message", check.message);
      append_text(failure, check.message);
    }
  }
  return to_xml(document, pugi::format_indent);
}

}  // namespace
}  // namespace detail

std::string to_text(const GoldenReport& report) {
  return detail::to_text(detail::golden_document(report));
}

void write_golden_reports(const GoldenReport& report, const std::filesystem::path& folder) {
  const detail::Document document = detail::golden_document(report);
  detail::require_replaceable(folder / "job_summary.md");
  detail::require_replaceable(folder / "junit.xml");
  detail::write_file(folder / "job_summary.md", detail::to_markdown(document));
  detail::write_file(folder / "junit.xml", detail::to_junit(report));
  if (const std::string file = detail::environment_variable("GITHUB_STEP_SUMMARY"); !file.empty()) {
    detail::append_file(file, fmt::format("\n{}", detail::step_summary(document)));
  }
}

void remove_golden_reports(const std::filesystem::path& folder) {
  detail::remove_own_file(folder / "junit.xml");
  detail::remove_own_file(folder / "job_summary.md");
}

}  // namespace torchlap
