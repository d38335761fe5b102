#include <fmt/format.h>

#include <algorithm>

#include "run/self_test.hpp"
#include "subcommands.hpp"
#include "torchlap/cli/command.hpp"
#include "torchlap/report/markdown.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::command {

int selftest(const Arguments& arguments) {
  std::string device = "auto";
  SelfTestOptions options;
  const Usage usage{
      .subcommand = "selftest",
      .description =
          "Tell whether timings on this machine can be trusted. Status 1 if a check fails.",
      .example = "torchlap selftest --device cuda:0",
      .flags = {
          {.names = "--device DEVICE", .target = &device, .help = "auto, cpu, cuda or cuda:N"},
          {.names = "--trials",
           .target = &options.trials,
           .help = "Studies of a backend against itself",
           .min = 1,
           .max = 10000}}};
  return run_command(arguments, usage, [&] {
    options.device = parse_device(device);
    fmt::print("Self-test on {} ({})\n\n", options.device.str(), device_name(options.device));
    std::fflush(stdout);
    const std::vector<SelfTestCheck> checks = self_test(options);
    std::vector<std::vector<std::string>> rows;
    rows.reserve(checks.size());
    for (const SelfTestCheck& check : checks) {
      rows.push_back({check.name, check.expected, check.measured, check.passed ? "pass" : "FAIL"});
    }
    const auto failed = std::ranges::count(checks, false, &SelfTestCheck::passed);
    fmt::print("{}\n{}\n", markdown_table({"Check", "Expected", "Measured", "Result"}, rows),
               failed == 0
                   ? "Timings on this machine can be trusted."
                   : fmt::format("{} of {} checks failed: read timings of that kind with care.",
                                 failed, checks.size()));
    return failed == 0 ? 0 : 1;
  });
}

}  // namespace torchlap::command
