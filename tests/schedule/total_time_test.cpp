#include "report/answer.hpp"
#include "results/slowdown.hpp"
#include "support/catch.hpp"
#include "support/fake_runner.hpp"
#include "support/warnings.hpp"

namespace torchlap::detail {
namespace {

std::string headline_of(const Results& results) {
  return answer_of(results, by_workload(results)).headline;
}

/// Its formula is asked for each call of a slot, and not once for them all.
struct CallByCallRunner : FakeRunner {
  using FakeRunner::FakeRunner;
  std::vector<Sample> sample(const std::string& workload, std::span<const Slot> slots) override {
    std::vector<Sample> samples;
    for (const Slot& slot : slots) {
      const std::vector<Slot> calls(slot.calls, Slot{slot.backend});
      Sample& mean = samples.emplace_back();
      for (const Sample& call : FakeRunner::sample(workload, calls)) {
        mean.seconds += call.seconds / static_cast<double>(slot.calls);
      }
    }
    return samples;
  }
};

/// The baseline takes 6 ms. The other takes `usual`, but every `period`th call takes `slow`.
Results run_with_slow_calls(double usual, int period, double slow, std::uint64_t seed) {
  CallByCallRunner runner(
      [=, calls = 0](const std::string& backend) mutable {
        return backend == "a" ? 0.006 : (++calls % period == 0 ? slow : usual);
      },
      seed);
  runner.noise = 0.02;
  return runner.run();
}

TEST_CASE("a backend whose slow calls cost more than its median gains is never recommended") {
  const int period = GENERATE(2, 3, 4, 5, 10);
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(period, seed);
    const Results results = run_with_slow_calls(0.004, period, 0.008 * period, seed);
    const Comparison& comparison = results.comparisons.at(0);
    CHECK(comparison.verdict == Verdict::slower);
    CHECK(headline_of(results).starts_with("Keep a"));
    CHECK_FALSE(gate_slowdown(results).empty());
  }
}

TEST_CASE("slow calls that leave a gain lower the speedup to that of total times") {
  const Comparison comparison = run_with_slow_calls(0.002, 5, 0.012, 0).comparisons.at(0);
  CHECK(comparison.verdict == Verdict::faster);
  CHECK(comparison.speedup == Approx(1.5).margin(0.2));
  CHECK(testing::mentions(comparison.warnings, "total times"));
}

TEST_CASE("a baseline with slow calls is not kept for its median") {
  CallByCallRunner runner([calls = 0](const std::string& backend) mutable {
    return backend == "b" ? 0.0045 : (++calls % 5 == 0 ? 0.04 : 0.004);
  });
  runner.plan.settings.rounds = 200;
  const Results results = runner.run();
  CHECK(headline_of(results).starts_with("No answer yet"));
  CHECK_FALSE(gate_slowdown(results).empty());
}

TEST_CASE("bursts that fall on both sides leave the verdicts as they are") {
  const double gain = GENERATE(1.0, 1.05);
  int right = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 bursts(seed + 1000);
    FakeRunner runner(
        [&](const std::string& backend) {
          return (backend == "a" ? 0.002 * gain : 0.002) + (bursts() % 5 == 0 ? 0.004 : 0);
        },
        seed);
    runner.noise = 0.01;
    const Verdict verdict = runner.run().comparisons.at(0).verdict;
    right += verdict == (gain > 1 ? Verdict::faster : Verdict::same) ? 1 : 0;
  }
  CHECK(right >= 99);
}

TEST_CASE("a budget that is advised is practical, and settles the comparison 8 times in 10") {
  const double first_budget = GENERATE(0.4, 1.0, 4.0);
  int advised = 0;
  int settled = 0;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const double noise = std::array{0.01, 0.03, 0.1}.at(seed % 3);
    const double speedup = 1 + 0.2 * std::pow(static_cast<double>(seed) / 300, 2);
    const auto run = [&](double budget, std::uint64_t draw) {
      FakeRunner runner(
          [&](const std::string& name) { return name == "a" ? 0.02 * speedup : 0.02; }, draw);
      runner.noise = noise;
      runner.plan.settings.budget = Seconds(budget);
      return runner.run().comparisons.at(0);
    };
    if (const std::optional<double> budget = run(first_budget, seed).budget_needed_s) {
      CHECK(*budget <= 300);
      ++advised;
      settled += run(*budget, seed + 1000).verdict != Verdict::unresolved ? 1 : 0;
    }
  }
  CAPTURE(first_budget, advised, settled);
  CHECK(advised >= 20);
  CHECK(10 * settled >= 8 * advised);
}

TEST_CASE("where no gain worth having is left, the answer says so and asks for no more") {
  FakeRunner runner([round = 0](const std::string& backend) mutable {
    return backend == "a" ? 0.2 : (++round % 2 == 0 ? 0.1998 : 0.21);
  });
  runner.plan.settings.rounds = 8;
  const Results results = runner.run();
  CHECK(results.comparisons.at(0).verdict == Verdict::unresolved);
  CHECK_FALSE(results.comparisons.at(0).budget_needed_s);
  CHECK(headline_of(results) ==
        "Keep a: no backend here is more than 1.002x as fast, which is no gain worth having.");
}

}  // namespace
}  // namespace torchlap::detail
