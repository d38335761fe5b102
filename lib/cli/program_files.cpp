#include "cli/program_files.hpp"

#include <fmt/format.h>

#include "core/digest.hpp"
#include "core/files.hpp"
#include "report/own_files.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap {
namespace detail {

std::vector<fs::path> loaded_code(const Program& program) {
  std::vector<fs::path> files = loaded_binaries();
  if (program.source_files) {
    std::ranges::move(program.source_files(), std::back_inserter(files));
  }
  return files;
}

std::string program_digest(const Program& program) {
  const std::vector<fs::path> sources =
      program.source_files ? program.source_files() : std::vector<fs::path>();
  return bytes_digest(file_digest("/proc/self/exe") +
                      (sources.empty() ? "" : file_digest(sources.front())));
}

void require_same_code(const Journal& journal, const std::string& program, const CodeRecord& code) {
  if (journal.cells.empty()) {
    return;
  }
  std::optional<fs::path> changed = journal.code.changed_file();
  changed = changed ? changed : code.other_version_than(journal.code);
  if (changed || journal.environment.get("program", program) != program) {
    throw InputError(fmt::format(
        "cannot resume a run of other code: {} has changed since. Without --resume, every cell is "
        "measured again",
        changed ? changed->string() : "the program"));
  }
}

std::vector<fs::path> files_named_by(const std::vector<std::string>& arguments) {
  std::vector<fs::path> files;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument.starts_with("--capture-cases=") ||
        (i > 0 && arguments[i - 1] == "--capture-cases")) {
      continue;
    }
    // As in --input-file=cases.txt, and in an input of 2x8xf32=@values.npy.
    for (const std::size_t mark : {std::string::npos, argument.find('='), argument.rfind('@')}) {
      const fs::path file = argument.substr(mark + 1);
      if (std::error_code absent; fs::is_regular_file(file, absent)) {
        files.push_back(file);
      }
    }
  }
  return files;
}

}  // namespace detail

std::optional<std::filesystem::path> code_changed_since(const std::filesystem::path& results_file) {
  const std::filesystem::path file = results_file.parent_path() / "journal.jsonl";
  if (results_file.filename() != "results.json" || !detail::is_own_file(file)) {
    return std::nullopt;
  }
  const detail::Journal journal = detail::read_journal(file);
  if (!journal.is_in_place) {
    return std::nullopt;
  }
  // What this process has loaded is torchlap's and the system's, and is seen to start.
  const auto changed = journal.code.changed_file(detail::loaded_binaries());
  return changed ? changed : journal.code.missing_file();
}

}  // namespace torchlap
