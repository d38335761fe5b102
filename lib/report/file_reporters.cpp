#include <algorithm>
#include <exception>

#include "core/files.hpp"
#include "core/machine.hpp"
#include "report/charts/charts.hpp"
#include "report/compose.hpp"
#include "report/csv.hpp"
#include "report/html.hpp"
#include "report/output_folder.hpp"
#include "report/own_files.hpp"
#include "results/gbench_json.hpp"
#include "torchlap/report/reporters.hpp"

namespace torchlap {
namespace {

namespace fs = std::filesystem;

/// Each write is of the whole file, so a large study must not write for every cell.
class JsonReporter final : public Reporter {
 public:
  explicit JsonReporter(fs::path file) : file_(std::move(file)) {}

  void begin(const Results& results) override { write(results); }
  void end(const Results& results) override { write(results); }

  void progress(const Progress& progress) override {
    unwritten_ += progress.finished.size();
    const std::size_t cells = progress.results.cells.size();
    const bool enough = cells <= kSmallStudy || unwritten_ * kWrites >= cells;
    if (unwritten_ > 0 && (enough || detail::monotonic_now() >= overdue_at_)) {
      write(progress.results);
    }
  }

 private:
  static constexpr std::size_t kSmallStudy = 100;
  static constexpr std::size_t kWrites = 10;

  void write(const Results& results) {
    const Seconds start = detail::monotonic_now();
    unwritten_ = 0;
    write_results(results, file_);
    const Seconds now = detail::monotonic_now();
    overdue_at_ = now + std::max(Seconds(10), 50 * (now - start));
  }

  fs::path file_;
  std::size_t unwritten_ = 0;
  Seconds overdue_at_{};
};

class TextFileReporter final : public Reporter {
 public:
  using Render = std::string (*)(const Results&);

  TextFileReporter(fs::path file, Render render) : file_(std::move(file)), render_(render) {}

  void end(const Results& results) override { detail::write_file(file_, render_(results)); }

 private:
  fs::path file_;
  Render render_;
};

class ChartReporter final : public Reporter {
 public:
  explicit ChartReporter(fs::path folder) : folder_(std::move(folder)) {}

  void end(const Results& results) override {
    // A chart of an earlier study in this folder would pass for one of this study.
    for (const char* name : detail::kChartNames) {
      detail::remove_chart(folder_, name);
    }
    for (const auto& [name, drawing] : detail::charts_of(results)) {
      detail::save_chart(drawing, folder_, name);
    }
  }

 private:
  fs::path folder_;
};

}  // namespace

std::shared_ptr<Reporter> json_reporter(fs::path file) {
  return std::make_shared<JsonReporter>(std::move(file));
}

std::shared_ptr<Reporter> csv_reporter(fs::path file) {
  return std::make_shared<TextFileReporter>(std::move(file), detail::to_csv);
}

std::shared_ptr<Reporter> markdown_reporter(fs::path file) {
  return std::make_shared<TextFileReporter>(std::move(file), [](const Results& results) {
    return detail::to_markdown(detail::compose(results)).append("\n").append(detail::kMarkdownMark);
  });
}

std::shared_ptr<Reporter> html_reporter(fs::path file) {
  return std::make_shared<TextFileReporter>(std::move(file), detail::to_html);
}

std::shared_ptr<Reporter> chart_reporter(fs::path folder) {
  return std::make_shared<ChartReporter>(std::move(folder));
}

Reporters folder_reporters(const fs::path& folder) {
  detail::require_reports_replaceable(folder);
  return {json_reporter(folder / "results.json"),
          csv_reporter(folder / "results.csv"),
          markdown_reporter(folder / "results.md"),
          html_reporter(folder / "report.html"),
          chart_reporter(folder),
          std::make_shared<TextFileReporter>(folder / "benchmark.json", detail::to_gbench_json)};
}

void report_results(const Results& results, const Reporters& reporters) {
  std::exception_ptr first;
  for (const auto& reporter : reporters) {
    try {
      reporter->end(results);
    } catch (...) {
      first = first ? first : std::current_exception();
    }
  }
  if (first) {
    std::rethrow_exception(first);
  }
}

}  // namespace torchlap
