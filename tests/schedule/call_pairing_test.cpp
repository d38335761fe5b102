#include "core/files.hpp"
#include "results/results_json.hpp"
#include "schedule/call_log.hpp"
#include "schedule/journal.hpp"
#include "schedule/warm_up.hpp"
#include "support/catch.hpp"
#include "support/fake_runner.hpp"
#include "support/warnings.hpp"
#include "workers/protocol.hpp"

namespace torchlap::detail {
namespace {

/// A decoder of unlike layers on the fake clock. A run of "a" takes a second, a quarter of it in
/// prefill, and attention is a twentieth of each layer.
class FakeDecoder : public FakeRunner {
 public:
  static constexpr int kLayers = 12;
  static constexpr int kSteps = 32;

  /// What the kernel "b" adds, as shares of a run of "a".
  struct Costs {
    double prefill = 0;
    double decode = 0;
    double after = 0;
    double planning = 0;
    /// Paid by one decoding call in sixteen.
    double rare = 0;
    /// Paid only when it has a whole run to itself.
    double alone = 0;
    /// Paid by the run's last call.
    double last = 0;
    double after_prefill = 0;
  };

  explicit FakeDecoder(Costs of_b, std::uint64_t seed = 0) : FakeRunner({}, seed), costs(of_b) {}

  Prepared prepare(const CellRequest& request) override {
    Prepared prepared = FakeRunner::prepare(request);
    prepared.cell.metrics["cold_time"] = {run_once(request.backend, {}).wall_s};
    prepared.unmixable = request.backend == "apart" ? "it is apart" : "";
    return prepared;
  }

  std::vector<Sample> sample(const std::string& /*workload*/,
                             std::span<const Slot> slots) override {
    std::vector<Sample> samples;
    for (const Slot& slot : slots) {
      Timeline run = run_once(slot.backend, slot.mix);
      samples.push_back(slot.mix ? Sample{.timeline = std::move(run)}
                                 : Sample{.seconds = run.wall_s});
    }
    return samples;
  }

  Costs costs;
  /// Of the machine, at a time.
  std::function<double(double)> slowness = [](double) { return 1; };
  std::function<int()> steps = [] { return kSteps; };
  int runs = 0;

 private:
  double spend(double seconds) {
    seconds *= slowness(clock) * std::exp(noise * std::normal_distribution()(random));
    clock += seconds;
    return seconds;
  }

  TimedCall call(int step, int layer, bool by_b, bool mixed) {
    const bool prefill = step == 0;
    const double calls = prefill ? kLayers : kLayers * (kSteps - 1);
    const double own = (prefill ? 0.25 : 0.75) / calls * (layer % 2 == 0 ? 0.5 : 1.5);
    double inside = 0.05 * own;
    double after = 0.95 * own;
    if (by_b) {
      inside += (prefill ? costs.prefill : costs.decode + (mixed ? 0 : costs.alone)) / calls;
      inside += !prefill && random() % 16 == 0 ? 16 * costs.rare / calls : 0;
      inside += step == kSteps - 1 && layer == kLayers - 1 ? costs.last : 0;
      after += (prefill ? costs.after_prefill : costs.after) / calls;
    }
    return {prefill ? 0 : 1, true, spend(inside), spend(after)};
  }

  Timeline run_once(const std::string& backend, const std::optional<Mix>& mix) {
    ++runs;
    const double start = clock;
    Timeline run{.parts = {"prefill", "decode"}};
    std::mt19937_64 coins(mix ? mix->seed : 0);
    std::array<std::int64_t, 2> counts{};
    bool baseline_first = true;
    for (int step = 0, last = steps(); step < last; ++step) {
      const int kind = step == 0 ? 0 : 1;
      std::array<bool, 2> planned{};
      for (int layer = 0; layer < kLayers; ++layer) {
        const std::int64_t block = mix ? mix->block(kind) : 1;
        const std::int64_t place = counts.at(kind)++ % (2 * block);
        baseline_first = place == 0 && mix ? (coins() % 2 == 0) != mix->flipped : baseline_first;
        const bool by_baseline = mix && (place < block) == baseline_first;
        const bool by_b = backend == "b" && !by_baseline;
        if (!std::exchange(planned.at(by_baseline ? 1 : 0), true)) {
          run.plans.push_back({step, kind, by_baseline, spend(by_b ? costs.planning / kSteps : 0)});
        }
        run.calls.push_back(call(step, layer, by_b, mix.has_value()));
        run.calls.back().by_baseline = by_baseline;
      }
    }
    run.wall_s = clock - start;
    return run;
  }
};

/// Noise in every call, a speed that drifts, and bursts that halve it.
Comparison on_a_busy_machine(FakeDecoder::Costs costs, int seed) {
  FakeDecoder decoder(costs, seed);
  decoder.noise = 0.03;
  decoder.plan.settings.budget = Seconds(40);
  decoder.plan.settings.pairing = Pairing::calls;
  decoder.slowness = [seed](double time) {
    const bool burst = std::fmod(time * (1 + 0.1 * std::sin(time)) + 0.013 * seed, 0.37) < 0.17;
    return (burst ? 2 : 1) * (1 + 0.3 * std::sin(0.3 * time + seed));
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

TEST_CASE("paired calls find 3% wherever it falls, under unlike layers, drift and bursts") {
  using Costs = FakeDecoder::Costs;
  const Costs costs = GENERATE(Costs{.decode = 0.03}, Costs{.after = 0.03}, Costs{.prefill = 0.03},
                               Costs{.planning = 0.03}, Costs{.rare = 0.03});
  int slower = 0;
  int covered = 0;
  for (int seed = 0; seed < 40; ++seed) {
    const Comparison comparison = on_a_busy_machine(costs, seed);
    CHECK(comparison.verdict != Verdict::same);
    CHECK(comparison.verdict != Verdict::faster);
    slower += comparison.verdict == Verdict::slower ? 1 : 0;
    covered += covers(comparison, 0.03) ? 1 : 0;
  }
  CAPTURE(costs.decode, costs.after, costs.prefill, costs.planning, costs.rare);
  CHECK(slower >= 36);
  CHECK(covered >= 38);
}

TEST_CASE("paired calls do not tell a twin apart") {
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

TEST_CASE("a gain inside the calls is no win while a cost after them may cancel it") {
  int faster = 0;
  for (int seed = 0; seed < 60; ++seed) {
    FakeDecoder decoder({.decode = -0.02, .after_prefill = 0.02}, seed);
    decoder.noise = 0.1;
    decoder.plan.settings.pairing = Pairing::calls;
    faster += decoder.run().comparisons.at(0).verdict == Verdict::faster ? 1 : 0;
  }
  CHECK(faster <= 1);
}

TEST_CASE("noise after the calls of a long prefill costs no verdict, and hides no large cost") {
  const double cost = GENERATE(0.0, 0.05);
  int same = 0;
  for (int seed = 0; seed < 60; ++seed) {
    FakeDecoder decoder({.after_prefill = cost}, seed);
    decoder.noise = 0.1;
    decoder.plan.settings.pairing = Pairing::calls;
    same += decoder.run().comparisons.at(0).verdict == Verdict::same ? 1 : 0;
  }
  CAPTURE(cost, same);
  CHECK((cost == 0 ? same >= 54 : same <= 3));
}

TEST_CASE("a cost that one call pays is never lost") {
  for (int seed = 0; seed < 20; ++seed) {
    const Comparison comparison = on_a_busy_machine({.last = 0.1}, seed);
    CHECK(comparison.verdict != Verdict::same);
    CHECK(comparison.interval.low.value_or(0) < 0.95);
  }
}

TEST_CASE("the calls that do not fill a group are observed too") {
  Timeline first{.parts = {"decode"}, .wall_s = 1};
  Timeline second = first;
  for (int i = 0; i < 11; ++i) {
    const bool by_baseline = i % 6 < 3;
    const double extra = i == 10 ? 11e-6 : 0;
    first.calls.push_back({0, by_baseline, 1e-4 + (by_baseline ? 0 : extra), 1e-4});
    second.calls.push_back({0, !by_baseline, 1e-4 + (by_baseline ? extra : 0), 1e-4});
  }
  CallLog log;
  log.add("b", {.blocks = {3}}, first, second);
  CHECK(log.paired_calls("b").value().strata.at(0).inside_ns == std::vector<std::int64_t>{1000});
}

TEST_CASE("whole rounds decide where a gain and a loss cancel") {
  FakeDecoder decoder({.after = -0.15, .planning = 0.15});
  const Comparison comparison = decoder.run().comparisons.at(0);
  CHECK(comparison.verdict == Verdict::same);
  CHECK(comparison.pairing == Pairing::runs);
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
  FakeDecoder decoder({.prefill = -0.01, .decode = 0.05, .after = 0.02, .planning = 0.03});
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
  CHECK_THAT(results.cells[1].samples_s, Catch::Matchers::Approx(std::vector(2, 1.09)));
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
    CHECK(cell.paired_calls.value().crossovers == 4);
  }
  SECTION("a budget is kept to") {
    const double budget = GENERATE(0.0, 3.0, 8.0);
    settings.budget = Seconds(budget);
    decoder.noise = 0.3;
    const CellResult cell = decoder.run().cells[1];
    CHECK_FALSE(cell.samples_s.empty());
    CHECK(cell.metric("sampling_time").value() < budget + 3.5);
  }
}

TEST_CASE("whole runs overrule paired calls that miss a cost") {
  FakeDecoder decoder({.alone = 0.2});
  decoder.noise = 0.03;
  SECTION("given the time, they decide") {
    const Comparison comparison = decoder.run().comparisons.at(0);
    CHECK(comparison.pairing == Pairing::runs);
    CHECK(comparison.verdict == Verdict::slower);
    CHECK(testing::mentions(comparison.warnings, "overruled"));
  }
  SECTION("too few to decide, they still prevent a false verdict") {
    decoder.plan.settings.budget = Seconds(10);
    const Comparison comparison = decoder.run().comparisons.at(0);
    CHECK(comparison.verdict == Verdict::unresolved);
    CHECK_FALSE(comparison.budget_needed_s);  // so few rounds do not show their noise
    CHECK(testing::mentions(comparison.warnings, "disputed"));
  }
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
          std::vector<std::string>{"not paired by calls: it is apart"});
  }
  SECTION("when the budget has little more than the rounds of a verdict") {
    decoder.noise = 0.5;
    decoder.plan.backends = {{"a"}, {"b"}, {"apart"}};
    decoder.plan.settings.budget = Seconds(30);
    CHECK(decoder.run().comparison("w", "apart").interval.low);
  }
  SECTION("when runs differ in their calls") {
    decoder.steps = [&] { return 30 + decoder.runs % 2; };
    const Results results = decoder.run();
    CHECK(results.comparisons.at(0).pairing == Pairing::runs);
    CHECK(results.comparisons.at(0).interval.low);
    CHECK(testing::mentions(results.cells[1].warnings, "same attention calls in every run"));
  }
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
                                         {"/paired_calls/strata/0/count", 0},
                                         {"/paired_calls/strata/0/inside_ns", Json::array()},
                                         {"/paired_calls/strata/0/after_ns", Json::array({1})},
                                         {"/paired_calls/strata/0/inside_ns/0", 0.5}}));
  CHECK_NOTHROW(cell_from_json(cell));
  cell[Json::json_pointer(place)] = value;
  CHECK_THROWS_AS(cell_from_json(cell), InputError);
}

TEST_CASE("mixed runs cross the worker protocol whole") {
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
