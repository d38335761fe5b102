// Asks one tool, again and again, for the ratio between two calls whose work differs by a known
// share. Prints one JSON line a trial. bench/peers/accuracy.py drives it.
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <map>

#include "core/machine.hpp"
#include "known_work.hpp"
#include "results/statistics.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::trials {
namespace {

constexpr std::int64_t kUnits = 1000;

struct Answer {
  /// The second call's time over the first's.
  double ratio;
  std::string_view verdict = "none";
};

Answer ask_torchlap(std::int64_t more, double budget, std::uint64_t seed) {
  Study study("trial", {.budget = Seconds(budget), .seed = seed, .console = false});
  study.backends({fmt::format("units={}", kUnits), fmt::format("units={}", more)})
      .pipeline(
          [](const Workload& workload) { known_work(workload.params.get<std::int64_t>("units")); });
  const Comparison comparison = study.run().comparisons.at(0);
  return {1 / comparison.speedup, to_string(comparison.verdict)};
}

struct Collector : benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type == Run::RT_Iteration) {
        times[run.run_name.function_name].push_back(run.GetAdjustedRealTime());
      }
    }
  }
  double median(const std::string& name) const { return detail::median(times.at(name)); }

  std::map<std::string, std::vector<double>> times;
};

void set_benchmark_flag(std::string flag) {
  std::string program = "trial";
  std::vector<char*> arguments{program.data(), flag.data()};
  int count = 2;
  benchmark::Initialize(&count, arguments.data());
}

/// Ten repetitions of each share the budget, and their medians are compared.
Answer ask_google_benchmark(std::int64_t more, double budget) {
  constexpr int kRepetitions = 10;
  const auto add = [&](const char* name, std::int64_t units) {
    benchmark::RegisterBenchmark(name,
                                 [units](benchmark::State& state) {
                                   while (state.KeepRunning()) {
                                     known_work(units);
                                   }
                                 })
        ->UseRealTime()
        ->Repetitions(kRepetitions)
        ->MinTime(budget / 2 / kRepetitions);
  };
  add("first", kUnits);
  add("second", more);
  Collector collector;
  benchmark::RunSpecifiedBenchmarks(&collector);
  benchmark::ClearRegisteredBenchmarks();
  return {collector.median("second") / collector.median("first")};
}

Answer ask_stopwatch(std::int64_t more, double budget) {
  const auto time_per_call = [&](std::int64_t units) {
    const Seconds start = detail::monotonic_now();
    double calls = 0;
    for (; detail::monotonic_now() - start < Seconds(budget / 2); ++calls) {
      known_work(units);
    }
    return (detail::monotonic_now() - start).count() / calls;
  };
  const double first = time_per_call(kUnits);
  return {time_per_call(more) / first};
}

/// What each tool reports for doing nothing.
void print_overheads() {
  const auto ours = [](const auto& work) {
    return Study("empty", {.timer = host_timer, .rounds = 100, .console = false})
        .pipeline(work)
        .run()
        .cells.at(0)
        .metric("median_time")
        .value();
  };
  benchmark::RegisterBenchmark(
      "manual",
      [](benchmark::State& state) {
        while (state.KeepRunning()) {
          const Seconds start = detail::monotonic_now();
          state.SetIterationTime((detail::monotonic_now() - start).count());
        }
      })
      ->UseManualTime()
      ->Repetitions(10)
      ->MinTime(0.02)
      ->Unit(benchmark::kSecond);
  Collector collector;
  benchmark::RunSpecifiedBenchmarks(&collector);
  fmt::print("{{\"torchlap\": {}, \"stage\": {}, \"gbench\": {}}}\n", ours([](const Workload&) {}),
             ours([](const Workload&, Lap& lap) { const auto stage = lap.stage("stage"); }),
             collector.median("manual"));
}

}  // namespace
}  // namespace torchlap::trials

int main(int argc, char** argv) {
  using namespace torchlap::trials;
  std::string tool = "torchlap";
  std::int64_t percent = 3;
  std::int64_t trials = 100;
  double budget = 2;
  const torchlap::Usage usage{
      .flags = {
          {.names = "--tool",
           .target = &tool,
           .choices = {"torchlap", "gbench", "gbench_interleaved", "stopwatch", "overhead"}},
          {.names = "--percent",
           .target = &percent,
           .help = "How much more work the second call does",
           .min = 0},
          {.names = "--trials", .target = &trials, .min = 1},
          {.names = "--budget", .target = &budget, .help = "Seconds for one trial", .min = 0.001}}};
  return torchlap::run_command({argv, argv + argc}, usage, [&] {
    set_benchmark_flag(
        fmt::format("--benchmark_enable_random_interleaving={}", tool == "gbench_interleaved"));
    if (tool == "overhead") {
      print_overheads();
      return 0;
    }
    const std::int64_t more = kUnits + kUnits * percent / 100;
    for (std::int64_t trial = 0; trial < trials; ++trial) {
      const torchlap::Seconds start = torchlap::detail::monotonic_now();
      const Answer answer = tool == "torchlap"    ? ask_torchlap(more, budget, trial)
                            : tool == "stopwatch" ? ask_stopwatch(more, budget)
                                                  : ask_google_benchmark(more, budget);
      fmt::print("{{\"ratio\": {}, \"verdict\": \"{}\", \"seconds\": {}}}\n", answer.ratio,
                 answer.verdict, (torchlap::detail::monotonic_now() - start).count());
    }
    return 0;
  });
}
