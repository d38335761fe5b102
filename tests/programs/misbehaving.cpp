// A benchmark executable whose backends misbehave on request, as in `--backends
// do=nothing,do=crash`. Its calls sleep, so that its verdicts do not depend on how busy the machine
// is.
#include <ATen/ATen.h>
#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "core/strings.hpp"
#include "torchlap/torchlap.hpp"

namespace {

using torchlap::detail::environment_variable;

void misbehave(const std::string& how, const std::string& workload) {
  static int calls = 0;
  if (how == "crash" || (how == "crash_late" && ++calls > 60) ||
      (how == "crash_rank_1" && environment_variable("RANK") == "1")) {
    fmt::print(stderr, "my last words\n");
    std::raise(SIGSEGV);
  } else if (how == "exit") {
    std::exit(0);
  } else if (how == "tell") {
    fmt::print(stderr, "signing in with {}\n", environment_variable("HF_TOKEN"));
    throw torchlap::Error("the server refused " + environment_variable("HF_TOKEN"));
  } else if (how == "hang" || workload == environment_variable("HANG_ON")) {
    fmt::print(stderr, "hanging in {}\n", ::getpid());
    std::this_thread::sleep_for(std::chrono::hours(1));
  } else if (how.starts_with("log")) {
    fmt::print(stderr, "{} {}\n", std::chrono::steady_clock::now().time_since_epoch().count(), how);
  } else if (how == "flood") {
    fmt::print("{}\n{{\"samples\": []}}\n", std::string(100000, 'x'));
  }
}

struct CountingReporter : torchlap::Reporter {
  void end(const torchlap::Results& results) override {
    fmt::print("my reporter saw {} cells\n", results.cells.size());
  }
};

/// Its file name stands in for the differences between builds.
bool named(std::string_view part) {
  return std::string_view(program_invocation_name).find(part) != std::string_view::npos;
}

torchlap::Study make_study(const torchlap::Options& options) {
  if (options.params.get("load", "") == "crash") {
    std::abort();
  }
  torchlap::Study study("misbehaving", options);
  const std::stop_source stop;
  study.options().stop = stop.get_token();
  study.options().console = options.params.get("console", true);
  const std::string stop_on = options.params.get("stop_on", "");
  study.reporter(std::make_shared<CountingReporter>());
  for (int i = 0; i < options.params.get("workloads", 1); ++i) {
    study.workload(fmt::format("w{}", i));
  }
  study.pipeline([stop, stop_on](const torchlap::Workload& workload, torchlap::Lap& lap) {
    if (workload.name == stop_on) {
      std::stop_source(stop).request_stop();
    }
    misbehave(workload.params.get("do", ""), workload.name);
    if (named("waits") || workload.params.get("waits", false)) {
      torchlap::synchronize(lap.device());
    }
    lap.note("pid", std::to_string(::getpid()));
    lap.note("word", environment_variable("WORD"));
    static int calls = 0;
    const bool slow =
        named("slow") || (named("tail") && ++calls % 5 == 0) || environment_variable("RANK") == "1";
    std::this_thread::sleep_for(
        std::chrono::milliseconds(workload.params.get("ms", slow ? 20 : 4)));
    const bool wrong = named("wrong") || environment_variable("WORD") == "wrong";
    const at::Tensor output = at::full({2}, wrong ? 2.0 : 1.0, at::TensorOptions(lap.device()));
    if (named("halves")) {
      return at::ones(64, at::kBFloat16).narrow(0, 0, 2).to(at::kFloat);
    }
    return named("bf16") ? at::full({2}, 1.07, at::kBFloat16) : output;
  });
  return study;
}

}  // namespace

int main(int argc, char** argv) { return torchlap::main(argc, argv, make_study); }
