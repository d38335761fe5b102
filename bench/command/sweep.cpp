#include "sweep.hpp"

#include <fmt/format.h>

#include <filesystem>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "schedule/runner.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/report/markdown.hpp"

namespace torchlap::command {
namespace {

constexpr std::size_t kMaxSweepRows = 1000;

/// Splits at white space outside quotes, up to a word that begins with "#".
Arguments split_arguments(std::string_view line) {
  Arguments arguments;
  bool in_word = false;
  char quote = 0;
  for (const char c : line) {
    if (quote == 0 && (c == ' ' || c == '\t')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) {
      if (c == '#') {
        break;
      }
      arguments.emplace_back();
    }
    if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      arguments.back() += c;
    }
  }
  if (quote != 0) {
    throw InputError("a quote is not closed");
  }
  return arguments;
}

/// Flags may be in any letter case, and a pasted command may begin with "torchlap batching".
Arguments row_arguments(std::string_view line) {
  Arguments arguments = split_arguments(line);
  if (arguments.size() >= 2 && arguments[0].ends_with("torchlap") && arguments[1] == "batching") {
    arguments.erase(arguments.begin(), arguments.begin() + 2);
  }
  if (!arguments.empty() && !arguments[0].starts_with('-')) {
    throw InputError("expected flags such as --samples 10; a comment begins with #");
  }
  for (std::string& argument : arguments) {
    const std::string name = detail::lowercase(argument.substr(0, argument.find('=')));
    if (name == "--sweep") {
      throw InputError("a sweep cannot run another");
    }
    if (name.starts_with("--")) {
      argument.replace(0, name.size(), name);
    }
  }
  return arguments;
}

std::filesystem::path sweep_folder(const Arguments& arguments) {
  std::filesystem::path folder = "torchlap-results/sweep";
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    if (arguments[i - 1] == "--out") {
      folder = arguments[i];
    } else if (arguments[i].starts_with("--out=")) {
      folder = arguments[i].substr(arguments[i].find('=') + 1);
    }
  }
  return folder;
}

class SweepTable {
 public:
  explicit SweepTable(std::string file) : file_(std::move(file)) {}

  void add(const detail::Line& line, const Results& results) {
    for (const CellResult& cell : results.cells) {
      std::string label =
          results.cells.size() > 1 ? fmt::format("{} ({})", line.text, cell.backend) : line.text;
      if (cell.notes.contains("compile") && cell.notes.at("compile").starts_with("does not")) {
        label += fmt::format(" (compile {})", cell.notes.at("compile"));
      }
      if (cell.status == Status::ok) {
        const auto figure = [&](const char* metric, int digits) {
          return fmt::format("{:.{}f}", cell.metric(metric).value(), digits);
        };
        rows_.push_back(
            {label, figure("median_time", 3), figure("tokens", 0), figure("tokens_per_second", 1)});
      } else {
        add_error({line.number, label}, fmt::format("{}: {}", to_string(cell.status), cell.reason));
      }
    }
    for (const std::string& error : results.errors) {
      add_error(line, error);
    }
  }

  void add_error(const detail::Line& line, std::string_view reason) {
    rows_.push_back({line.text, "ERROR", "",
                     fmt::format("{}:{}: {}", file_, line.number, detail::first_line(reason))});
    failed_ = true;
  }

  bool failed() const { return failed_; }
  std::string text() const {
    return markdown_table({"Arguments", "Duration (s)", "Generated tokens", "Throughput (tok/s)"},
                          rows_);
  }

 private:
  std::string file_;
  std::vector<std::vector<std::string>> rows_;
  bool failed_ = false;
};

}  // namespace

int run_sweep(const std::string& file, const Arguments& arguments,
              const std::function<Results(const Arguments&)>& measure_row) {
  std::vector<detail::Line> lines = detail::nonblank_lines(detail::read_text(file));
  std::erase_if(lines, [](const detail::Line& line) { return line.text.starts_with('#'); });
  if (lines.empty() || lines.size() > kMaxSweepRows) {
    throw InputError(fmt::format("{}: it has {} argument lines, and a sweep takes from 1 to {}",
                                 file, lines.size(), kMaxSweepRows));
  }
  const std::filesystem::path folder = sweep_folder(arguments);
  SweepTable table(file);
  for (std::size_t row = 1; const detail::Line& line : lines) {
    fmt::print(stderr, "Row {} of {}: {}\n", row, lines.size(), detail::printable(line.text));
    try {
      Arguments whole = arguments;
      whole.insert(whole.end(), {"--out", (folder / fmt::format("row-{}", row++)).string()});
      std::ranges::move(row_arguments(line.text), std::back_inserter(whole));
      table.add(line, measure_row(whole));
    } catch (const detail::Stopped&) {
      fmt::print("{}", table.text());
      throw;
    } catch (const Error& error) {
      table.add_error(line, error.what());
    }
  }
  fmt::print("{}", table.text());
  detail::write_file(folder / "sweep.md", table.text());
  return table.failed() ? 1 : 0;
}

}  // namespace torchlap::command
