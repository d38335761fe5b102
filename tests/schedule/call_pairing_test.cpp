#include "core/files.hpp"
#include "results/call_analysis.hpp"
#include "results/results_json.hpp"
#include "schedule/clocked_runs.hpp"
#include "schedule/journal.hpp"
#include "schedule/warm_up.hpp"
#include "support/catch.hpp"
#include "support/fake_decoder.hpp"
#include "support/warnings.hpp"
#include "workers/protocol.hpp"

namespace torchlap::detail {
namespace {

using Costs = FakeDecoder::Costs;

/// Noise in every operator, a speed that drifts, bursts that halve it, and calls whose own speed
/// changes from one second to the next.
Comparison on_a_busy_machine(Costs costs, int seed) {
  FakeDecoder decoder(costs, seed);
  decoder.noise = 0.03;
  decoder.plan.settings.budget = Seconds(60);
  decoder.plan.settings.pairing = Pairing::calls;
  decoder.slowness = [seed](double time) {
    const bool burst = std::fmod(time * (1 + 0.1 * std::sin(time)) + 0.013 * seed, 0.37) < 0.17;
    return (burst ? 2 : 1) * (1 + 0.3 * std::sin(0.3 * time + seed));
  };
  decoder.slowness_of_calls = [seed](double time) {
    return 1 + 0.1 * std::sin(std::pow(std::floor(time) + 7 * seed, 2));
  };
  return decoder.run().comparisons.at(0);
}

bool covers(const Comparison& comparison, double extra) {
  const double truth = 1 / (1 + extra);
  return comparison.interval.low.value_or(0) <= truth + 1e-9 &&
         truth - 1e-9 <= comparison.interval.high.value_or(2);
}

double extra_in(const Comparison& comparison, const std::string& part) {
  const auto cost = std::ranges::find(comparison.parts, part, &PartCost::part);
  REQUIRE(cost != comparison.parts.end());
  return cost->extra;
}

TEST_CASE("paired calls find 3% wherever it falls, under unlike layers, drift and bursts",
          "[large]") {
  const auto [place, costs] =
      GENERATE(table<const char*, Costs>({{"decode", {.decode = 0.03}},
                                          {"prefill", {.prefill = 0.03}},
                                          {"planning", {.planning = 0.03}},
                                          {"rare", {.rare = 0.03}},
                                          {"copy", {.copy = 0.03}},
                                          {"near", {.near = 0.03}},
                                          {"layer end", {.layer_end = 0.03}},
                                          {"after prefill", {.after_prefill = 0.03}}}));
  CAPTURE(place);
  int slower = 0;
  int covered = 0;
  for (int seed = 0; seed < 40; ++seed) {
    const Comparison comparison = on_a_busy_machine(costs, seed);
    CHECK(comparison.verdict != Verdict::same);
    CHECK(comparison.verdict != Verdict::faster);
    slower += comparison.verdict == Verdict::slower ? 1 : 0;
    covered += covers(comparison, 0.03) ? 1 : 0;
  }
  CHECK(slower >= 36);
  CHECK(covered >= 38);
}

TEST_CASE("paired calls do not tell a twin apart", "[large]") {
  int same = 0;
  int covered = 0;
  for (int seed = 0; seed < 100; ++seed) {
    const Comparison comparison = on_a_busy_machine({}, seed);
    CHECK(comparison.verdict != Verdict::faster);
    CHECK(comparison.verdict != Verdict::slower);
    same += comparison.verdict == Verdict::same ? 1 : 0;
    covered += covers(comparison, 0) ? 1 : 0;
  }
  CHECK(same >= 90);
  CHECK(covered >= 95);
}

TEST_CASE("a cost in the work that serves as the clock is found too", "[large]") {
  const auto [place, costs] = GENERATE(table<const char*, Costs>(
      {{"one long operator", {.far = 0.03}}, {"all of them", {.everywhere = 0.03}}}));
  int covered = 0;
  for (int seed = 0; seed < 40; ++seed) {
    FakeDecoder decoder(costs, seed);
    decoder.noise = 0.03;
    decoder.plan.settings.pairing = Pairing::calls;
    const Comparison comparison = decoder.run().comparisons.at(0);
    CHECK(comparison.verdict == Verdict::slower);
    covered += covers(comparison, 0.03) ? 1 : 0;
  }
  CAPTURE(place);
  CHECK(covered >= 38);
}

TEST_CASE("a gain inside the calls is no win while a cost after them cancels it", "[large]") {
  for (int seed = 0; seed < 40; ++seed) {
    CHECK(on_a_busy_machine({.decode = -0.02, .after_prefill = 0.02}, seed).verdict !=
          Verdict::faster);
  }
}

TEST_CASE("the interval allows for what the clock cannot see") {
  // The calls show `extra` exactly, and the times of the runs are too noisy to add anything.
  const auto interval = [](double extra, std::int64_t calls, double sample_s = 1) {
    const PairedCalls paired{.baseline_s = 1,
                             .calls = calls,
                             .parts = {{"decode", std::vector(6, extra)}},
                             .run_ratios = {0.5, 2, 0.5, 2, 0.5, 2}};
    const Estimate found = estimate_from_calls(paired, sample_s, 1).speedup;
    return std::pair(std::expm1(-found.high), std::expm1(-found.low));
  };
  CHECK(interval(0, 1000).second == Approx(1.1 * 0.015).epsilon(0.02));
  CHECK(interval(0.04, 10).first == Approx(0.03).epsilon(0.02));
  CHECK(interval(0.04, 10).second == Approx(1.1 * 0.05).epsilon(0.02));
  CHECK(interval(0.04, 10, 0.5).second == Approx(2 * 0.05).epsilon(0.04));
}

TEST_CASE("a cost in one slice of the clock is covered though the rounds are too few to prove it",
          "[large]") {
  int covered = 0;
  for (int seed = 0; seed < 40; ++seed) {
    covered += covers(on_a_busy_machine({.far = 0.03}, seed), 0.03) ? 1 : 0;
  }
  CHECK(covered >= 38);
}

TEST_CASE("a clock of one slice, or of two that disagree, is not used") {
  // The last slice takes 3% of the run longer, which as a clock would make the backend look faster.
  const std::vector<double> clock = GENERATE(std::vector{0.4}, std::vector{0.2, 0.2});
  const std::vector baseline(5, RunTimes{{"decode", 0.1, 0.9, clock}});
  std::vector backend = baseline;
  for (RunTimes& run : backend) {
    run[0].stretches += 0.03;
    run[0].clock.back() += 0.03;
  }
  const PairedCalls paired = pair_runs(baseline, backend);
  CHECK(paired.parts.at(0).extra.at(0) == Approx(0).margin(1e-9));
  CHECK(paired.parts.at(1).extra.at(0) == Approx(0.03));
}

TEST_CASE("a cost in the only slice of one group is within the clock's doubt") {
  const std::vector baseline(
      5, RunTimes{{"decode", 0.05, 0.65, {0.2, 0.2, 0.2}}, {"decode", 0.01, 0.29, {0.25}}});
  std::vector backend = baseline;
  for (RunTimes& run : backend) {
    run[1].stretches += 0.03;
    run[1].clock[0] += 0.03;
  }
  const PairedCalls paired = pair_runs(baseline, backend);
  const double seen = paired.parts.at(0).extra.at(0) + paired.parts.at(1).extra.at(0);
  CHECK(seen < 0);
  CHECK(seen + paired.clock_doubt == Approx(0.03).epsilon(0.1));
}

TEST_CASE("a cost that one call pays is never lost", "[large]") {
  for (int seed = 0; seed < 20; ++seed) {
    const Comparison comparison = on_a_busy_machine({.last = 0.1}, seed);
    CHECK(comparison.verdict != Verdict::same);
    CHECK(comparison.interval.low.value_or(0) < 0.95);
  }
}

TEST_CASE("a gain and a loss that cancel are the same") {
  FakeDecoder decoder({.planning = 0.05, .near = -0.05});
  CHECK(decoder.run().comparisons.at(0).verdict == Verdict::same);
}

TEST_CASE("a long run that is slower than the cold one is not yet warm") {
  double clock = 0;
  int windows = 0;
  const auto time_calls = [&](std::int64_t calls) {
    const double seconds = windows++ == 0 ? 0.5 : 1e-3;
    clock += seconds * static_cast<double>(calls);
    return seconds;
  };
  CHECK(warm_up(time_calls, [&] { return Seconds(clock); }, {}, {}, 0.01).call_seconds == 1e-3);
}

TEST_CASE("a comparison by calls says where the kernel wins and loses") {
  FakeDecoder decoder({.prefill = -0.01, .decode = 0.05, .planning = 0.03, .copy = 0.02});
  decoder.plan.settings.default_budget = Seconds(1);
  const Results results = decoder.run();
  const Comparison& comparison = results.comparisons.at(0);
  CHECK(comparison.pairing == Pairing::calls);
  CHECK(comparison.speedup == Approx(1 / 1.09).epsilon(1e-4));
  CHECK(extra_in(comparison, "prefill") == Approx(-0.01).epsilon(1e-3));
  CHECK(extra_in(comparison, "decode") == Approx(0.05).epsilon(1e-3));
  CHECK(extra_in(comparison, "planning") == Approx(0.03).epsilon(1e-3));
  CHECK(extra_in(comparison, "after attention") == Approx(0.02).epsilon(1e-3));
  CHECK(results.cells[0].metric("attention_share").value() == Approx(5));
  // Whole runs alone are samples.
  CHECK_THAT(results.cells[1].samples_s, Catch::Matchers::Approx(std::vector(1, 1.09)));
}

TEST_CASE("auto keeps whole runs where they can resolve, and each flag keeps its meaning") {
  FakeDecoder decoder({.decode = 0.1});
  Settings& settings = decoder.plan.settings;
  SECTION("they fit in the budget") {
    settings.budget = Seconds(60);
    CHECK(decoder.run().comparisons.at(0).pairing == Pairing::runs);
  }
  SECTION("they fit, but are too noisy") {
    settings.budget = Seconds(60);
    decoder.slowness = [](double time) {
      return 1.5 + 0.5 * std::sin(std::pow(std::floor(time), 2));
    };
    const Comparison comparison = decoder.run().comparisons.at(0);
    CHECK(comparison.pairing == Pairing::calls);
    CHECK(comparison.verdict == Verdict::slower);
  }
  SECTION("runs are asked for") {
    settings.pairing = Pairing::runs;
    CHECK_FALSE(decoder.run().cells[1].paired_calls);
  }
  SECTION("rounds are counted") {
    settings.rounds = 4;
    CHECK_FALSE(decoder.run().cells[1].paired_calls);
    settings.pairing = Pairing::calls;
    const CellResult cell = decoder.run().cells[1];
    CHECK(cell.samples_s.size() == 4);
    CHECK(cell.paired_calls.value().run_ratios.size() == 4);
  }
  SECTION("a budget is kept to") {
    const double budget = GENERATE(0.0, 3.0, 8.0, 12.0);
    settings.budget = Seconds(budget);
    decoder.noise = 0.3;
    const CellResult cell = decoder.run().cells[1];
    CHECK_FALSE(cell.samples_s.empty());
    CHECK(cell.metric("sampling_time").value() < budget + 3.5);
  }
}

TEST_CASE("whole runs overrule paired calls that miss a cost") {
  FakeDecoder decoder({.everywhere = 0.2});
  decoder.noise = 0.03;
  SECTION("given the time, they decide") {
    const Comparison comparison = decoder.run().comparisons.at(0);
    CHECK(comparison.pairing == Pairing::runs);
    CHECK(comparison.verdict == Verdict::slower);
  }
  SECTION("too few to decide, they still prevent a false verdict") {
    decoder.plan.settings.budget = Seconds(14);
    const Comparison comparison = decoder.run().comparisons.at(0);
    CHECK(comparison.verdict == Verdict::unresolved);
    CHECK(covers(comparison, 0.2));
    CHECK_FALSE(comparison.budget_needed_s);  // so few rounds do not show their noise
    CHECK(testing::mentions(comparison.warnings, "disputed"));
  }
  SECTION("the samples rule out what the rounds of the calls showed") {
    decoder.costs = {};
    decoder.plan.settings.rounds = 12;
    decoder.plan.settings.pairing = Pairing::calls;
    Results results = decoder.run();
    for (double& seconds : results.cells[1].samples_s) {
      seconds *= 1.2;
    }
    analyse(results);
    CHECK(results.comparisons.at(0).verdict == Verdict::slower);
    CHECK(testing::mentions(results.comparisons.at(0).warnings, "overruled"));
  }
}

TEST_CASE("with no budget given, a long comparison by calls takes six rounds") {
  FakeDecoder decoder({.decode = 0.015});  // where `same` and `slower` meet
  decoder.slowness = [](double time) { return 5 + std::sin(std::pow(std::floor(time / 5), 2)); };
  const Results results = decoder.run();
  CHECK(results.cells[1].paired_calls.value().run_ratios.size() == 5);
  CHECK(results.cells[1].samples_s.size() == 1);
}

TEST_CASE("a backend that cannot be paired by calls gets whole rounds, and says why") {
  FakeDecoder decoder({.decode = 0.1});
  SECTION("beside one that can") {
    decoder.plan.backends = {{"a"}, {"b"}, {"apart"}};
    decoder.plan.settings.pairing = Pairing::calls;
    const Results results = decoder.run();
    CHECK(results.comparison("w", "b").pairing == Pairing::calls);
    CHECK(results.comparison("w", "apart").verdict == Verdict::same);
    CHECK(results.cell("w", "apart").warnings ==
          std::vector<Warning>{"not paired by calls: it is apart"});
  }
  SECTION("when the budget has little more than the rounds of a verdict") {
    decoder.noise = 0.5;
    decoder.plan.backends = {{"a"}, {"b"}, {"apart"}};
    decoder.plan.settings.budget = Seconds(30);
    CHECK(decoder.run().comparison("w", "apart").interval.low);
  }
  SECTION("when runs differ in their calls") {
    decoder.steps = [&] { return 6 + decoder.runs % 3; };
    const Results results = decoder.run();
    CHECK(results.comparisons.at(0).pairing == Pairing::runs);
    CHECK(results.comparisons.at(0).interval.low);
    CHECK(testing::mentions(results.cells[1].warnings, "not paired by calls: the pipeline"));
  }
  SECTION("when the baseline fails, and one that differs in more takes its place") {
    struct Failing : FakeDecoder {
      using FakeDecoder::FakeDecoder;
      std::vector<Sample> sample(const std::string& workload,
                                 std::span<const Slot> slots) override {
        std::vector<Sample> samples = FakeDecoder::sample(workload, slots);
        samples[0].status = slots[0].backend == "a" ? Status::failed : Status::ok;
        return samples;
      }
    } failing(decoder.costs);
    failing.plan.backends = {{"a"}, {"apart"}, {"b"}};
    failing.plan.settings.pairing = Pairing::calls;
    const CellResult cell = failing.run().cell("w", "b");
    CHECK_FALSE(cell.paired_calls);
    CHECK(testing::mentions(cell.warnings, "not paired by calls: it is apart"));
  }
}

TEST_CASE("other operators than the baseline's are measured, and are no clock") {
  FakeDecoder decoder({.everywhere = 0.1});
  decoder.b_runs_other_operator = true;
  const Comparison comparison = decoder.run().comparisons.at(0);
  CHECK(comparison.pairing == Pairing::calls);
  CHECK(extra_in(comparison, "after attention") == Approx(0.1));
}

TEST_CASE("a long pipeline is warmed once, and not for each kernel") {
  FakeDecoder decoder({.decode = 0.1});
  decoder.plan.backends = {{"a"}, {"b"}, {"c"}, {"d"}};
  decoder.plan.settings.rounds = 1;
  decoder.run();
  CHECK(decoder.runs == 4 + 1 + 4);

  decoder.runs = 0;
  decoder.costs.decode = 3;  // a cold run this slow may have compiled something
  decoder.run();
  CHECK(decoder.runs == 4 + 2 + 4);
}

TEST_CASE("stored observations give the same comparison again") {
  const TemporaryFolder folder;
  FakeDecoder decoder({.decode = 0.05});
  decoder.noise = 0.03;
  const Results results = decoder.run(
      {.reporters = {journal_reporter(folder.path() / "journal", {}, [] { return Json(); })}});
  REQUIRE(results.comparisons.at(0).pairing == Pairing::calls);
  CHECK(to_json(results.cells[1]).dump().size() < 20'000);

  write_results(results, folder.path() / "results.json");
  Results read = read_results(folder.path() / "results.json");
  CHECK(read.comparisons == results.comparisons);
  read.comparisons.clear();
  CHECK(merge({read}).comparisons == results.comparisons);

  decoder.runs = 0;
  const Results resumed =
      decoder.run({.resumed = read_journal(folder.path() / "journal", {}).cells});
  CHECK(decoder.runs == 0);
  CHECK(resumed.comparisons == results.comparisons);
}

TEST_CASE("stored observations that contradict themselves are refused") {
  Json cell = to_json(FakeDecoder({.decode = 0.05}).run().cells[1]);
  const auto [place, value] =
      GENERATE(table<const char*, Json>({{"/paired_calls/baseline_s", 0},
                                         {"/paired_calls/clock_doubt", -1},
                                         {"/paired_calls/parts", Json::array()},
                                         {"/paired_calls/parts/0/extra", Json::array({1})},
                                         {"/paired_calls/parts/0/extra/0", 1e300},
                                         {"/paired_calls/run_ratios/0", 0}}));
  CHECK_NOTHROW(cell_from_json(cell));
  cell[Json::json_pointer(place)] = value;
  CHECK_THROWS_AS(cell_from_json(cell), InputError);
}

TEST_CASE("results of mixed runs keep their comparisons and their observations") {
  const std::filesystem::path file = "data/mixed_runs/results.json";
  const Results stored = read_results(file);
  REQUIRE(std::ranges::count(stored.comparisons, Pairing::calls, &Comparison::pairing) == 2);
  Results again = stored;
  analyse(again);
  CHECK(again.comparisons == stored.comparisons);
  CHECK(merge({stored}).comparisons == stored.comparisons);
  CHECK(to_json(again.cells[1]).at("paired_calls") ==
        Json::parse(read_text(file)).at("cells").at(1).at("paired_calls"));

  // A journal holds cells alone, and their whole runs then give the comparisons.
  again.comparisons.clear();
  analyse(again);
  CHECK(std::ranges::count(again.comparisons, Pairing::runs, &Comparison::pairing) == 2);
}

TEST_CASE("timed calls cross the worker protocol whole") {
  struct Remote : RemoteRunner {
    Json exchange(const Json& request) override {
      return Json::parse(reply_to([&]() -> Runner& { return decoder; }, request).dump());
    }
    FakeDecoder decoder{{.decode = 0.05, .planning = 0.01}};
  } remote;
  SharedRunner placement(remote);
  const Results results = run_schedule(remote.describe(), placement,
                                       {.now = [&] { return Seconds(remote.decoder.clock); }});
  CHECK(results.comparisons == FakeDecoder(remote.decoder.costs).run().comparisons);
  CHECK(results.comparisons.at(0).pairing == Pairing::calls);
}

}  // namespace
}  // namespace torchlap::detail
