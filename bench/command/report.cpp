#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "subcommands.hpp"
#include "torchlap/cli/command.hpp"
#include "torchlap/report/history.hpp"
#include "torchlap/report/reporters.hpp"

namespace torchlap::command {

int report(const Arguments& arguments) {
  std::string file;
  std::optional<std::string> out;
  std::optional<std::string> history;
  std::optional<std::string> quality;
  const Usage usage{
      .subcommand = "report",
      .description = "Analyse stored results again and make every report, without measuring.",
      .example = "torchlap report out/results.json --out reports",
      .flags = {{.names = "RESULTS", .target = &file, .help = "A results.json", .required = true},
                {.names = "--out DIR",
                 .target = &out,
                 .help = "The folder for the reports; without it, only the tables are printed"},
                {.names = "--benchmark-dir DIR",
                 .target = &history,
                 .help = "Add the run to the history in this folder"},
                {.names = "--quality BAR",
                 .target = &quality,
                 .help = "Decide again by this bar: measure, or limits such as kl=0.02,top1=95"}}};
  return run_command(arguments, usage, [&] {
    Results results = read_results(file);
    results.quality = quality.value_or(results.quality);
    analyse(results);
    Reporters reporters{console_reporter()};
    if (out) {
      reporters.push_back(claim_folder(*out));
      const Reporters files = folder_reporters(*out);
      // The first writes results.json, and the file that was read may hold keys that we do not
      // know.
      std::error_code missing;
      const bool in_place =
          std::filesystem::equivalent(file, std::filesystem::path(*out) / "results.json", missing);
      reporters.insert(reporters.end(), files.begin() + (in_place ? 1 : 0), files.end());
    }
    if (history) {
      reporters.push_back(history_reporter(*history));
    }
    report_results(results, reporters);
    return 0;
  });
}

}  // namespace torchlap::command
