#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "cli/task.hpp"
#include "conform_flags.hpp"
#include "printable_lines.hpp"
#include "reruns.hpp"
#include "subcommands.hpp"
#include "torchlap/attention/conformance.hpp"
#include "torchlap/cli/command.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/run/swap.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::command {
namespace {

using attention::Support;

Usage conform_usage(ConformFlags& flags) {
  return {
      .subcommand = "conform",
      .description = "Test attention kernels or swaps against fp64. Exits with 1 if one fails.",
      .example = "torchlap conform --load libmine.so --backends mine::attention --dtype fp16,bf16",
      .flags = {
          {.names = "--backends",
           .target = &flags.backends,
           .help = "The kernels, built in or ns::op, with +tolerance=X if lossy (default: the "
                   "built-in ones that run here)",
           .comma_separated = true},
          {"--load LIB.so", &flags.libraries, "A shared library that registers operators"},
          {"--device DEVICE", &flags.device, "auto, cpu, cuda or cuda:N"},
          {.names = "--dtype",
           .target = &flags.dtypes,
           .help = "The dtypes that the kernels take (default: fp32,fp16,bf16)",
           .comma_separated = true},
          {.names = "--head-dims",
           .target = &flags.head_dims,
           .help = "The head sizes that they take (default: any)",
           .comma_separated = true},
          {.names = "--without",
           .target = &flags.without,
           .help = "What they do not claim",
           .choices = attention::claim_names(),
           .comma_separated = true},
          {"--gradients", &flags.gradients, "Check the gradients too"},
          {"--large", &flags.large, "Add the cases with offsets past 2^31, where memory allows"},
          {"--case LINE", &flags.cases,
           "Run this case line or saved call (FILE.safetensors) in place of the suite"},
          {"--seed", &flags.seed, "Chooses the suite's cases and values", 0},
          {"--budget SECONDS", &flags.budget,
           "Go on drawing new cases until a kernel has had this long", 0, 1e7},
          {"--max-failures", &flags.max_failures, "Stop a kernel's run at this many", 1},
          {"--threads", &flags.threads, "libtorch's CPU threads", 1, 4096},
          {"--timeout SECONDS", &flags.timeout, "Seconds that one case may take", 1, 1e6}}};
}

Support claimed_support(const ConformFlags& flags) {
  Support support;
  if (!flags.dtypes.empty()) {
    support.dtypes.clear();
  }
  for (const std::string& name : flags.dtypes) {
    support.dtypes.push_back(parse_dtype(name));
  }
  for (const std::string& text : flags.head_dims) {
    std::int64_t dim = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, dim).ptr != end ||
        dim < 1 || dim > 4096) {
      throw InputError(
          fmt::format("--head-dims has '{}', but a head size is from 1 to 4096", text));
    }
    support.head_dims.push_back(dim);
  }
  for (const std::string& name : flags.without) {
    support = attention::without(std::move(support), name);
  }
  return support;
}

/// Names, paths and a kernel's own messages may hold characters that a terminal would obey.
void print_escaped(const std::string& text) { fmt::print("{}", printable_lines(text)); }

/// Where each failure could be a loss of precision, runs all cases again to see if that is all.
void suggest_tolerance(Backend backend, const attention::Conformance& strict,
                       attention::ConformanceOptions options) {
  constexpr double kTrialTolerance = 0.25;
  const auto is_small_loss = [](const attention::Failure& failure) {
    return failure.may_be_loss() && attention::tolerance_for(*failure.error);
  };
  if (strict.failures.empty() || !std::ranges::all_of(strict.failures, is_small_loss)) {
    return;
  }
  backend.params.set("tolerance", kTrialTolerance);
  options.max_failures = 1;
  options.budget = {};
  options.fail_in_new_process = [](const auto& /*lines*/) { return true; };  // no line is shown
  const attention::Conformance lossy = conform(backend, options);
  const auto tolerance = attention::tolerance_for(lossy.error);
  if (!tolerance || !lossy.ok()) {
    return;
  }
  // That error is the output's alone.
  backend.params.set("tolerance", *tolerance);
  const bool has_more = options.gradients || backend.attention->features.log_sum_exp;
  if (!has_more || conform(backend, options).ok()) {
    fmt::print(
        "  if it is meant to be lossy: its largest error is {:.2g}, and with the part "
        "tolerance={} every case passes\n",
        lossy.error, *tolerance);
  }
}

std::vector<Backend> backends_to_test(const ConformFlags& flags) {
  if (flags.backends.empty() && !flags.libraries.empty()) {
    throw InputError(
        "name the operator to test with --backends; `torchlap backends --load LIB.so` lists them");
  }
  std::vector<Backend> backends;
  for (const std::string& name :
       flags.backends.empty() ? attention::kernel_names() : flags.backends) {
    backends.push_back(parse_backend(name));
  }
  return backends;
}

int test_backends(const Arguments& arguments, const ConformFlags& flags,
                  const BeginStep& begin_step, bool is_shown) {
  if (flags.threads) {
    at::set_num_threads(static_cast<int>(*flags.threads));
  }
  const attention::ConformanceOptions options{.device = parse_device(flags.device),
                                              .support = claimed_support(flags),
                                              .seed = static_cast<std::uint64_t>(flags.seed),
                                              .gradients = flags.gradients,
                                              .cases = flags.cases,
                                              .max_failures = flags.max_failures,
                                              .large = flags.large,
                                              .budget = Seconds(flags.budget)};
  for (const std::string& library : flags.libraries) {
    load_library(library);
  }
  bool passed = false;
  bool failed = false;
  for (const Backend& backend : backends_to_test(flags)) {
    Reruns reruns(arguments, flags, backend.name, begin_step);
    attention::ConformanceOptions own = options;
    own.before_case = [&](const std::string& line) { begin_step(backend.name + '\n' + line); };
    if (flags.cases.empty()) {
      own.fail_in_new_process = [&](const auto& lines) { return reruns.fail(lines); };
    }
    const attention::Conformance result = conform(backend, own);
    if (flags.backends.empty() && result.passed == 0 && result.failures.empty()) {
      fmt::print("{}: does not run here; `torchlap backends` says why\n", backend.name);
      continue;
    }
    if (is_shown) {  // so a rerun starts no further one
      const auto rerun = [&](const std::string& line) { return reruns.command(line); };
      print_escaped(fmt::format("{}: {}: {}", backend.name, result.ok() ? "ok" : "FAILED",
                                result.to_string(rerun)));
      suggest_tolerance(backend, result, own);
    }
    passed = passed || result.ok();
    failed = failed || !result.ok();
  }
  return passed && !failed ? 0 : 1;
}

int run_conform(const Arguments& arguments, const ConformFlags& flags) {
  const TaskEnd end = run_in_worker(arguments, Seconds(flags.timeout),
                                    [&](const BeginStep& begin_step, bool is_shown) {
                                      return test_backends(arguments, flags, begin_step, is_shown);
                                    });
  if (end.status != Status::ok && end.step.empty()) {
    throw Error("before the first case, " + end.reason);
  }
  if (end.status != Status::ok) {
    const std::string backend = end.step.substr(0, end.step.find('\n'));
    print_escaped(fmt::format("FAILED: a case {} in {}\n",
                              end.status == Status::timeout ? "ran past --timeout" : "crashed",
                              backend));
    std::fflush(stdout);  // the rerun may take as long again
    Reruns reruns(arguments, flags, backend, [](const std::string& /*step*/) {});
    print_escaped(
        fmt::format("    rerun:        {}\n", reruns.command(end.step.substr(backend.size() + 1))));
  }
  return end.exit_status;
}

}  // namespace

int conform(const Arguments& arguments) {
  ConformFlags flags;
  return run_command(arguments, conform_usage(flags),
                     [&] { return run_conform(arguments, flags); });
}

}  // namespace torchlap::command
