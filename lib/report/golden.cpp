#include "torchlap/report/golden.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/files.hpp"
#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "report/document.hpp"
#include "report/xml.hpp"

namespace torchlap {
namespace detail {
namespace {

/// GitHub drops a step's summary that is over 1 MiB.
constexpr std::size_t kMostSummaryBytes = 900'000;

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
                                 CheckKind{"peak_memory_bytes", "Peak memory (bytes)", "", ""}};

Row check_row(const GoldenCheck& check, const CheckKind& kind) {
  const auto text = [&](std::optional<double> value) {
    return !value              ? ""
           : kind.unit.empty() ? fmt::format("{:.0f}", *value)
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
    if (document.sections.empty() || document.sections.back().title != kind.section) {
      document.sections.push_back(checks_section(report, kind.section));
    }
  }
  if (!report.notes.empty()) {
    document.sections.push_back({.title = "Notes", .remarks = as_remarks(report.notes)});
  }
  if (!failures.empty()) {
    document.sections.push_back({.title = "Failures", .remarks = as_remarks(failures)});
  }
  return document;
}

/// The outcome and as many failures as fit, where the whole does not.
std::string step_summary(Document document) {
  std::string markdown = to_markdown(document);
  if (markdown.size() <= kMostSummaryBytes) {
    return markdown;
  }
  std::erase_if(document.sections,
                [](const Section& section) { return section.title != "Failures"; });
  document.subtitle += ". The whole summary is too long to show here, and is in job_summary.md.";
  markdown = to_markdown(document);
  return markdown.substr(0, markdown.rfind('\n', kMostSummaryBytes) + 1);
}

std::string to_junit(const GoldenReport& report) {
  const std::string counts =
      fmt::format(R"(tests="{}" failures="{}" errors="0")", report.checks.size(),
                  std::ranges::count(report.checks, false, &GoldenCheck::passed));
  std::string xml = fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n  <testsuite name=\"{1} on "
      "{2}\" {0}>\n",
      counts, xml_text(report.study), xml_text(report.device));
  for (const GoldenCheck& check : report.checks) {
    std::vector<std::string> name{check.workload, check.backend, check.metric};
    std::erase(name, "");
    xml += fmt::format(R"(    <testcase classname="{}" name="{}")", xml_text(report.study),
                       xml_text(join(name, "/")));
    xml += check.passed
               ? "/>\n"
               : fmt::format(">\n      <failure message=\"{0}\">{0}</failure>\n    </testcase>\n",
                             xml_text(check.message));
  }
  return xml + "  </testsuite>\n</testsuites>\n";
}

}  // namespace
}  // namespace detail

std::string to_text(const GoldenReport& report) {
  return detail::to_text(detail::golden_document(report));
}

void write_golden_reports(const GoldenReport& report, const std::filesystem::path& folder) {
  const detail::Document document = detail::golden_document(report);
  detail::write_file(folder / "job_summary.md", detail::to_markdown(document));
  detail::write_file(folder / "junit.xml", detail::to_junit(report));
  if (const std::string file = detail::environment_variable("GITHUB_STEP_SUMMARY"); !file.empty()) {
    detail::append_file(file, fmt::format("\n{}", detail::step_summary(document)));
  }
}

}  // namespace torchlap
