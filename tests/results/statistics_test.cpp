#include "results/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "results/slowdown.hpp"
#include "results/summary.hpp"
#include "support/catch.hpp"
#include "support/warnings.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

using testing::mentions;

TEST_CASE("a mean's bounds are Student's, or a little wider") {
  // Values whose mean is 0 and whose standard error is 1, with the t of published tables.
  const auto [count, intervals, t] = GENERATE(table<int, double, double>(
      {{4, 1, 3.182}, {6, 1, 2.571}, {6, 5, 4.032}, {10, 50, 4.781}, {100, 1, 1.984}}));
  std::vector<double> values(count);
  for (int i = 0; i < count; ++i) {
    values[i] = (i % 2 == 0 ? 1 : -1) * std::sqrt(count - 1);
  }
  const double half_width = mean_with_bounds(values, intervals).half_width();
  CHECK(half_width >= t - 0.001);
  CHECK(half_width <= 1.03 * t);
  CHECK_FALSE(mean_with_bounds(std::vector{1.0}, 1).bounded());
}

/// A baseline of 1 s against the given times.
Results against_one_second(const std::vector<double>& times, const std::string& workload = "w") {
  std::vector<std::int64_t> rounds(times.size());
  std::iota(rounds.begin(), rounds.end(), 0);
  Results results{.study = "s",
                  .complete = true,
                  .cells = {{.workload = workload,
                             .backend = "a",
                             .status = Status::ok,
                             .samples_s = std::vector(times.size(), 1.0),
                             .rounds = rounds},
                            {.workload = workload,
                             .backend = "b",
                             .status = Status::ok,
                             .samples_s = times,
                             .rounds = rounds}}};
  analyse(results);
  return results;
}

TEST_CASE("the interval's rank has its known values") {
  CHECK_FALSE(interval_rank(6, 1));
  CHECK(interval_rank(7, 1) == 0);
  CHECK(interval_rank(20, 1) == 3);
  CHECK(interval_rank(100, 1) == 33);
  CHECK(interval_rank(1000, 1) == 442);
  CHECK(observations_needed(1) == 7);
  CHECK(observations_needed(4) == 9);
  CHECK(observations_needed(8) == 10);
}

TEST_CASE("a verdict is the first rule that holds") {
  CHECK(verdict_of({0.015, 0.011, 0.019}) == Verdict::same);
  CHECK(verdict_of({0.02, 0.011, 0.03}) == Verdict::faster);
  CHECK(verdict_of({-0.02, -0.03, -0.011}) == Verdict::slower);
  CHECK(verdict_of({0.02, 0.009, 0.03}) == Verdict::unresolved);
  CHECK_FALSE(is_settled({0, -0.01, 0.01, 29}));
  CHECK(is_settled({0, -0.01, 0.01, 30}));
  CHECK_FALSE(is_settled({0.05, 0.02, 0.08, 100}));
  CHECK(is_settled({0.5, 0.46, 0.54, 7}));
}

TEST_CASE("too few rounds give an estimate with no bounds") {
  const Comparison comparison = against_one_second({0.5, 0.5, 0.5}).comparisons.at(0);
  CHECK(comparison.speedup == Approx(2));
  CHECK(comparison.interval == Interval{});
  CHECK(comparison.verdict == Verdict::unresolved);
}

TEST_CASE("percentiles appear only with enough samples") {
  CHECK_FALSE(against_one_second(std::vector(63, 1.0)).cells[1].metric("p90_time"));
  CHECK(against_one_second(std::vector(64, 1.0)).cells[1].metric("p90_time") == 1.0);
  CHECK_FALSE(against_one_second(std::vector(661, 1.0)).cells[1].metric("p99_time"));
  CHECK(against_one_second(std::vector(662, 1.0)).cells[1].metric("p99_time") == 1.0);
}

TEST_CASE("a tail, noise and drift each get their warning, and a steady run none") {
  const auto warnings = [](const auto& time_of) {
    std::vector<double> times(100);
    for (int i = 0; i < 100; ++i) {
      times[i] = time_of(i);
    }
    return against_one_second(times).comparisons.at(0).warnings;
  };
  CHECK(warnings([](int) { return 0.9; }).empty());
  CHECK(mentions(warnings([](int i) { return i % 10 == 0 ? 5.0 : 1.0; }), "tail"));
  CHECK(mentions(warnings([](int i) { return 1 + 0.15 * std::sin(i); }), "noisy"));
  CHECK(mentions(warnings([](int i) { return i < 50 ? 1.0 : 1.04; }), "drift"));
}

TEST_CASE("with restarts, a launch is one observation however many samples it has") {
  Results results = against_one_second(std::vector(70, 0.5));
  results.paired = GENERATE(true, false);
  for (const int launches : {1, 7}) {
    for (CellResult& cell : results.cells) {
      cell.launches = cell.rounds;
      for (std::int64_t& launch : cell.launches) {
        launch %= launches;
      }
    }
    analyse(results);
    CHECK(results.comparisons.at(0).observations == launches);
    CHECK(results.comparisons.at(0).verdict ==
          (launches == 1 ? Verdict::unresolved : Verdict::faster));
  }
}

TEST_CASE("merging joins workloads, and notices a part that is doubled or missing") {
  Results first = against_one_second(std::vector(9, 0.5), "x");
  Results second = against_one_second(std::vector(9, 0.125), "y");
  first.environment.set("shard", "0/2");
  second.environment.set("shard", "1/2");
  const Results merged = merge({first, second});
  CHECK(merged.complete);
  CHECK_FALSE(merged.environment.contains("shard"));
  CHECK(summarise(merged).at(1).speedup->geometric_mean == Approx(4));
  CHECK_FALSE(merge({second}).complete);
  CHECK(mentions(merge({second}).warnings, "0/2"));
  CHECK_THROWS_WITH(merge({first, first}), ContainsSubstring("'x'"));
  second.study = "other";
  CHECK_THROWS_AS(merge({first, second}), InputError);
}

TEST_CASE("the slowdown gate judges every backend after the first") {
  Results results = against_one_second(std::vector(12, 1.2));
  results.cells.push_back(results.cells.front());
  results.cells.back().backend = "c";
  analyse(results);
  const std::vector<std::string> failures = gate_slowdown(results);
  CHECK(failures.size() == 1);
  CHECK(mentions(failures, "w, b: slower by more than 5%"));
}

TEST_CASE("samples without their rounds are refused") {
  Results results = against_one_second({1, 1, 1});
  results.cells[1].rounds.pop_back();
  CHECK_THROWS_WITH(analyse(results), ContainsSubstring("'b' on 'w' needs a round"));
}

TEST_CASE("the slowdown gate passes only what rules a slowdown out") {
  CHECK(gate_slowdown(against_one_second(std::vector(9, 1.04))).empty());
  CHECK(
      mentions(gate_slowdown(against_one_second(std::vector(9, 1.06))), "slower by more than 5%"));
  const Results few = against_one_second({1, 1, 1});
  CHECK(mentions(gate_slowdown(few), "unresolved"));
  CHECK(gate_slowdown(few, {.allow_unresolved = true}).empty());
  CHECK(mentions(gate_slowdown({}), "nothing was compared"));
  Results crashed = few;
  crashed.cells[1].status = Status::crashed;
  CHECK(mentions(gate_slowdown(crashed, {.allow_unresolved = true}), "crashed"));
}

TEST_CASE("the bounds of a steady mean keep their error rate far out in the tail") {
  constexpr int kTrials = 40'000;
  constexpr double kIntervals = 20;
  std::mt19937_64 random(1);
  std::normal_distribution<double> noise;
  int missed = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<double> values(7);
    std::ranges::generate(values, [&] { return noise(random); });
    const Estimate found = steady_mean(values, kIntervals);
    missed += found.low > 0 || found.high < 0 ? 1 : 0;
  }
  CHECK(missed < 1.5 * kTrials * 0.05 / kIntervals);
  CHECK(missed > 0.3 * kTrials * 0.05 / kIntervals);
}

}  // namespace
}  // namespace torchlap::detail
