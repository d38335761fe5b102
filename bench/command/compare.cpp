#include "workers/compare_builds.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "results/slowdown.hpp"
#include "subcommands.hpp"
#include "torchlap/cli/command.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/results/stored.hpp"

namespace torchlap::command {
namespace {

struct CompareFlags {
  std::string old_side;
  std::string new_side;
  bool run = false;
  /// Percent.
  std::optional<double> threshold;
  bool allow_unresolved = false;
  bool one_at_a_time = false;
  std::optional<std::int64_t> max_launches;
  std::optional<double> timeout;
  std::optional<std::string> out;
  std::vector<std::string> ignored;
  /// What follows "--".
  Arguments passed_on;

  Reporters reporters() const {
    Reporters all;
    if (out) {
      all.push_back(claim_folder(*out, {old_side, new_side}));
      std::ranges::copy(folder_reporters(*out), std::back_inserter(all));
    }
    all.push_back(console_reporter());
    return all;
  }
};

/// run_command prints the failures, as text whatever the names hold, and gives status 1.
void require_no_failures(const std::vector<std::string>& failures) {
  std::string message = "the gate failed";
  for (const std::string& failure : failures) {
    message += fmt::format("\n  {}", failure);
  }
  if (!failures.empty()) {
    throw Error(message);
  }
}

int compare_executables(const CompareFlags& flags) {
  if (!flags.ignored.empty()) {
    throw InputError("--ignore is for stored runs, and does not go with --run");
  }
  BuildComparison builds{.old_executable = flags.old_side,
                         .new_executable = flags.new_side,
                         .arguments = flags.passed_on,
                         .one_at_a_time = flags.one_at_a_time,
                         .reporters = flags.reporters()};
  builds.threshold = flags.threshold ? *flags.threshold / 100 : builds.threshold;
  builds.max_launches = flags.max_launches.value_or(builds.max_launches);
  builds.timeout = Seconds(flags.timeout.value_or(builds.timeout.count()));
  if (flags.out) {
    builds.log = std::filesystem::path(*flags.out) / "worker.log";
  }
  const Results results = compare_builds(builds);
  require_no_failures(gate_slowdown(results, {builds.threshold, flags.allow_unresolved}));
  const auto open = std::ranges::count_if(results.comparisons, [&](const Comparison& comparison) {
    return judge_slowdown(comparison, builds.threshold) == Slowdown::unresolved;
  });
  std::cout << fmt::format(
      "\nPassed: a slowdown past {:g}% is ruled out in {} of {} comparisons{}.\n",
      100 * builds.threshold, std::ssize(results.comparisons) - open, results.comparisons.size(),
      open > 0 ? ", and the rest are unresolved" : "");
  return 0;
}

int compare_files(const CompareFlags& flags) {
  if (flags.allow_unresolved || flags.one_at_a_time || flags.max_launches || flags.timeout ||
      !flags.passed_on.empty()) {
    throw InputError(
        "--allow-unresolved, --one-at-a-time, --max-launches, --timeout and arguments after -- "
        "need --run");
  }
  const Results results =
      compare_stored(flags.old_side, flags.new_side, {flags.threshold.has_value(), flags.ignored});
  report_results(results, flags.reporters());
  if (!flags.threshold) {
    return results.exit_status();
  }
  // Two stored runs have no interval, so the estimate is held to the threshold.
  std::vector<std::string> failures = gate_slowdown(results, {.allow_unresolved = true});
  for (const Comparison& comparison : results.comparisons) {
    if (const double added = 100 * (1 / comparison.speedup - 1); added > *flags.threshold) {
      failures.push_back(fmt::format("{}: the unpaired estimate of time {:+.1f}% is past {:g}%",
                                     comparison.workload, added, *flags.threshold));
    }
  }
  require_no_failures(failures);
  return results.exit_status();
}

}  // namespace

int compare(const Arguments& arguments) {
  CompareFlags flags;
  const auto dashes = std::ranges::find(arguments, "--");
  flags.passed_on.assign(dashes == arguments.end() ? dashes : dashes + 1, arguments.end());
  const Usage usage{
      .subcommand = "compare",
      .description =
          "Compare two stored runs, ours or Google Benchmark's; or, with --run, measure two "
          "executables built on torchlap::main in turn, giving both the arguments after --.",
      .example =
          "torchlap compare --run old/my_bench new/my_bench --threshold 3 -- --backends native",
      .flags = {
          {.names = "OLD",
           .target = &flags.old_side,
           .help = "A JSON file, or an executable",
           .required = true},
          {.names = "NEW",
           .target = &flags.new_side,
           .help = "The same, after the change",
           .required = true},
          {.names = "--run",
           .target = &flags.run,
           .help = "Measure two executables, and pass only if a slowdown is ruled out"},
          {.names = "--threshold PERCENT",
           .target = &flags.threshold,
           .help = "The percentage of time that NEW may add; 5 with --run, and no limit for "
                   "stored runs",
           .min = 0},
          {.names = "--ignore",
           .target = &flags.ignored,
           .help = "Keys of the identity, such as threads, in which stored runs may differ",
           .comma_separated = true},
          {.names = "--allow-unresolved",
           .target = &flags.allow_unresolved,
           .help = "Pass a cell whose interval neither shows nor rules out such a slowdown"},
          {.names = "--one-at-a-time",
           .target = &flags.one_at_a_time,
           .help = "Never hold both in memory; the comparison is then unpaired"},
          {.names = "--max-launches",
           .target = &flags.max_launches,
           .help = "The most times to start each executable for one cell; 40 by default",
           .min = 1,
           .max = 10000},
          {.names = "--timeout SECONDS",
           .target = &flags.timeout,
           .help = "Seconds for one call, or the load; 600 by default",
           .min = 0.001},
          {.names = "--out DIR", .target = &flags.out, .help = "The folder for the reports"}}};
  return run_command({arguments.begin(), dashes}, usage,
                     [&] { return flags.run ? compare_executables(flags) : compare_files(flags); });
}

}  // namespace torchlap::command
