#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "torchlap/cli/command.hpp"
#include "torchlap/run/study.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// The common flags. Pass it to Study's constructor. `dtype` is always set.
struct Options : StudyOptions {
  /// From `--backends`. When given, they replace the study's own.
  std::vector<std::string> backends{};
  /// From `--param name=value`.
  Params params{};
  /// The folder that receives the reports.
  std::filesystem::path out{};
};

/// Runs only in the process that measures. Throws InputError for bad input.
using StudyFactory = std::function<Study(const Options&)>;

/// A benchmark executable with flags or reporters of its own.
struct Program {
  /// Its flags are added to the common ones, and are set before the functions below are called.
  Usage usage{};
  /// Makes the study from the parsed flags. It may be called more than once, as in each worker.
  StudyFactory make_study{};
  /// More reporters, for the parent process.
  std::function<Reporters()> reporters{};
  /// Other names for common flags, as in {"--backends", "--attn"}.
  std::vector<std::pair<std::string, std::string>> aliases{};
  /// Runs in place of the study when it returns an exit status.
  std::function<std::optional<int>()> instead{};
  /// For a script, the whole command line with which its interpreter is started again as a worker.
  std::vector<std::string> worker_arguments{};
  /// For a script, its file and then every source file that it has imported so far. Like the
  /// executable and its libraries, they must be unchanged for `--resume`.
  std::function<std::vector<std::filesystem::path>()> source_files{};
};

/// The whole of a benchmark executable: parses the common flags, measures in a worker process,
/// writes the reports and returns the exit status. The worker is this executable, started again.
TORCHLAP_API int main(int argc, char** argv, StudyFactory make_study);
/// The same for a program with flags or reporters of its own. `arguments` begin with the
/// executable.
TORCHLAP_API int main(const std::vector<std::string>& arguments, const Program& program);

/// As `main`, for a program that runs several studies: prints no tables, returns the results and
/// throws InputError or Stopped. Started with `arguments`, this executable must reach `main` with
/// `program`.
TORCHLAP_API Results measure(const std::vector<std::string>& arguments, const Program& program);

/// A file of the program that measured these results, if one has changed since. It is known only
/// while the results lie beside their journal. Throws InputError.
TORCHLAP_API std::optional<std::filesystem::path> code_changed_since(
    const std::filesystem::path& results_file);

}  // namespace torchlap
