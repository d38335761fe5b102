#include <algorithm>
#include <filesystem>
#include <iostream>
#include <optional>
#include <string>

#include "subcommands.hpp"
#include "torchlap/cli/command.hpp"
#include "torchlap/cli/main.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/core/text.hpp"
#include "torchlap/report/golden.hpp"

namespace torchlap::command {
namespace {

/// Where the reports would have gone, from a command line that may not parse.
std::optional<std::filesystem::path> report_folder(const Arguments& arguments, const Usage& usage) {
  const auto takes_value = [&](const std::string& argument) {
    return std::ranges::any_of(usage.flags, [&](const Flag& flag) {
      return argument.starts_with('-') && flag.names.substr(0, flag.names.find(' ')) == argument &&
             !std::holds_alternative<bool*>(flag.target);
    });
  };
  std::optional<std::filesystem::path> out;
  std::optional<std::filesystem::path> beside_results;
  for (std::size_t i = 2; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (arguments[i - 1] == "--out") {
      out = argument;
    } else if (argument.starts_with("--out=")) {
      out = argument.substr(argument.find('=') + 1);
    } else if (!beside_results && !argument.starts_with('-') && !takes_value(arguments[i - 1])) {
      beside_results = std::filesystem::path(argument).parent_path();
    }
  }
  return out ? out : beside_results;
}

}  // namespace

int check(const Arguments& arguments) {
  std::string file;
  std::string golden;
  std::optional<std::string> out;
  bool update = false;
  bool reported = false;
  GoldenOptions options;
  const Usage usage{
      .subcommand = "check",
      .description =
          "Hold results to the golden values of their device: time, dispatch count, size and peak "
          "memory. Exits with 1 if any check fails.",
      .example = "torchlap check out/results.json --golden golden.json",
      .flags = {
          {.names = "RESULTS", .target = &file, .help = "A results.json", .required = true},
          {.names = "--golden FILE",
           .target = &golden,
           .help = "The golden file",
           .required = true},
          {.names = "--device-key NAME",
           .target = &options.device_key,
           .help = "The name that the file keeps the goldens under (default: the device's own)"},
          {.names = "--update",
           .target = &update,
           .help = "First store these results as the goldens of their device"},
          {.names = "--tolerance",
           .target = &options.tolerance,
           .help = "A time may be so many times its golden, where its entry has no time_tolerance",
           .min = 1},
          {.names = "--mean",
           .target = &options.mean,
           .help = "With --update: hold the mean time, and not the median"},
          {.names = "--no-time",
           .target = &options.no_time,
           .help = "With --update: store no limit on time, as for runners of unlike speed"},
          {.names = "--out DIR",
           .target = &out,
           .help = "The folder for job_summary.md and junit.xml; by default that of RESULTS"}}};
  const int status = run_command(arguments, usage, [&] {
    if ((options.mean || options.no_time) && !update) {
      throw InputError(std::string(options.mean ? "--mean" : "--no-time") +
                       " needs --update: each entry of the golden file says which time it holds");
    }
    Results results = read_results(file);
    // A program that is rebuilt and then cannot even start leaves its earlier results as they were.
    if (const auto changed = update ? std::nullopt : code_changed_since(file)) {
      results.errors.push_back(
          printable(changed->string()) +
          " has changed since these results were measured: run the benchmark again");
    }
    if (update) {
      update_golden(results, golden, options);
      std::cout << "Updated " << printable(golden) << ".\n";
    }
    const GoldenReport report = check_golden(results, golden, options);
    std::cout << to_text(report) << std::flush;
    write_golden_reports(
        report, out ? std::filesystem::path(*out) : std::filesystem::path(file).parent_path());
    reported = true;
    return report.passed() ? 0 : 1;
  });
  // An earlier gate's reports must not stand for one that could not be evaluated.
  if (const auto folder = report_folder(arguments, usage); folder && status != 0 && !reported) {
    remove_golden_reports(*folder);
  }
  return status;
}

}  // namespace torchlap::command
