#include "cli/measure_lines.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <iostream>

#include "cli/common_flags.hpp"
#include "cli/flags/parse.hpp"
#include "core/files.hpp"
#include "core/secrets.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "report/output_folder.hpp"
#include "report/own_files.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/report/markdown.hpp"
#include "torchlap/report/reporters.hpp"
#include "workers/ranks.hpp"

namespace torchlap {
namespace {

using Arguments = std::vector<std::string>;

constexpr std::size_t kMaxFlagLines = 1000;

/// Flags may be in any letter case, and a pasted command may begin with its program and subcommand.
Arguments row_arguments(std::string_view line, const Arguments& command,
                        const std::string& own_flag) {
  Arguments arguments = detail::split_arguments(line);
  if (arguments.size() >= 2 && command.size() >= 2 && arguments[1] == command[1] &&
      arguments[0].ends_with(std::filesystem::path(command[0]).filename().string())) {
    arguments.erase(arguments.begin(), arguments.begin() + 2);
  }
  if (!arguments.empty() && !arguments[0].starts_with('-')) {
    throw InputError("expected flags such as --samples 10; a comment begins with #");
  }
  for (std::string& argument : arguments) {
    const std::string name = detail::lowercase(argument.substr(0, argument.find('=')));
    if (name == own_flag) {
      throw InputError("a sweep cannot run another");
    }
    if (name.starts_with("--")) {
      argument.replace(0, name.size(), name);
    }
  }
  return arguments;
}

/// Locks the folder, and marks an earlier sweep's rows as stale until each is measured again. Of
/// several ranks, only the first gets the lock.
detail::Descriptor claim_sweep_folder(const std::filesystem::path& folder) {
  if (const auto rank = detail::rank_from_environment(); rank && rank->rank != 0) {
    return {};
  }
  detail::Descriptor lock = detail::lock_output_folder(folder);
  for (std::size_t row = 1; row <= kMaxFlagLines; ++row) {
    detail::mark_failed_start(folder / fmt::format("row-{}", row));
  }
  return lock;
}

/// Removes an earlier sweep's table, and the rows that this one will not replace.
void clear_sweep_folder(const std::filesystem::path& folder, std::size_t rows) {
  detail::require_replaceable(folder / "sweep.md");
  detail::remove_own_file(folder / "sweep.md");
  for (std::size_t row = rows + 1; row <= kMaxFlagLines; ++row) {
    detail::remove_run(folder / fmt::format("row-{}", row));
  }
}

/// The line as it may be shown.
detail::Line without_secrets(const detail::Line& line) {
  detail::Secrets secrets;
  secrets.add_arguments(detail::words(line.text));
  secrets.add_settings(line.text, "+, \t'\"");
  return {line.number, secrets.hide(line.text)};
}

class LinesTable {
 public:
  explicit LinesTable(const FlagLines& lines) : lines_(lines) {}

  void add(const detail::Line& line, const Results& results) {
    for (const CellResult& cell : results.cells) {
      std::string label =
          results.cells.size() > 1 ? fmt::format("{} ({})", line.text, cell.backend) : line.text;
      if (const std::string remark = lines_.remark ? lines_.remark(cell) : ""; !remark.empty()) {
        label += fmt::format(" ({})", remark);
      }
      if (cell.status == Status::ok) {
        std::vector<std::string>& row = rows_.emplace_back(1, label);
        for (const FlagLines::Figure& figure : lines_.figures) {
          const auto value = cell.metric(figure.metric);
          row.push_back(value ? fmt::format("{:.{}f}", *value, figure.decimals) : "");
        }
      } else {
        add_error({line.number, label}, fmt::format("{}: {}", to_string(cell.status), cell.reason));
      }
    }
    for (const std::string& error : results.errors) {
      add_error(line, error);
    }
  }

  void add_error(const detail::Line& line, std::string_view reason) {
    std::vector<std::string>& row =
        rows_.emplace_back(std::vector<std::string>{line.text, "ERROR"});
    row.resize(std::max<std::size_t>(lines_.figures.size(), 2));
    row.push_back(
        fmt::format("{}:{}: {}", lines_.file.string(), line.number, detail::first_line(reason)));
    failed_ = true;
  }

  bool failed() const { return failed_; }
  std::string text() const {
    std::vector<std::string> header{"Arguments"};
    std::ranges::transform(lines_.figures, std::back_inserter(header), &FlagLines::Figure::title);
    return markdown_table(header, rows_);
  }

 private:
  const FlagLines& lines_;
  std::vector<std::vector<std::string>> rows_;
  bool failed_ = false;
};

}  // namespace

int measure_lines(const Arguments& arguments, const FlagLines& lines) {
  const std::filesystem::path folder =
      detail::last_value_of("--out", arguments).value_or("torchlap-results/sweep");
  const detail::Descriptor lock = claim_sweep_folder(folder);
  const std::string file = lines.file.string();
  std::vector<detail::Line> rows = detail::nonblank_lines(detail::read_text(file));
  std::erase_if(rows, [](const detail::Line& line) { return line.text.starts_with('#'); });
  if (rows.empty() || rows.size() > kMaxFlagLines) {
    throw InputError(fmt::format("{}: it has {} argument lines, and a sweep takes from 1 to {}",
                                 file, rows.size(), kMaxFlagLines));
  }
  if (lock) {
    clear_sweep_folder(folder, rows.size());
  }

  LinesTable table(lines);
  for (std::size_t row = 1; const detail::Line& given : rows) {
    const detail::Line line = without_secrets(given);
    std::cerr << fmt::format("Row {} of {}: {}\n", row, rows.size(), printable(line.text));
    try {
      Arguments whole = arguments;
      whole.insert(whole.end(), {"--out", (folder / fmt::format("row-{}", row++)).string()});
      std::ranges::move(row_arguments(given.text, arguments, lines.flag),
                        std::back_inserter(whole));
      table.add(line, lines.measure(whole));
    } catch (const Stopped&) {
      std::cout << table.text();
      throw;
    } catch (const Error& error) {
      table.add_error(line, error.what());
    }
  }
  std::cout << table.text();
  detail::write_file(folder / "sweep.md", table.text());
  return table.failed() ? 1 : 0;
}

}  // namespace torchlap
