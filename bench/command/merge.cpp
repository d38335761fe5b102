#include <algorithm>
#include <string>
#include <vector>

#include "subcommands.hpp"
#include "torchlap/cli/command.hpp"
#include "torchlap/report/reporters.hpp"

namespace torchlap::command {

int merge(const Arguments& arguments) {
  std::vector<std::string> files;
  std::string out;
  const Usage usage{.subcommand = "merge",
                    .description =
                        "Join the shards of one study and make every report. The exit status is "
                        "that of the whole study.",
                    .example = "torchlap merge shard-0/results.json shard-1/results.json --out all",
                    .flags = {{.names = "RESULTS",
                               .target = &files,
                               .help = "The results.json of each shard",
                               .required = true},
                              {.names = "--out DIR",
                               .target = &out,
                               .help = "The folder for the reports",
                               .required = true}}};
  return run_command(arguments, usage, [&] {
    std::vector<Results> parts(files.size());
    std::ranges::transform(files, parts.begin(), read_results);
    const Results results = torchlap::merge(parts);
    Reporters reporters{claim_folder(out, {files.begin(), files.end()})};
    std::ranges::copy(folder_reporters(out), std::back_inserter(reporters));
    reporters.push_back(console_reporter());
    report_results(results, reporters);
    return results.exit_status();
  });
}

}  // namespace torchlap::command
