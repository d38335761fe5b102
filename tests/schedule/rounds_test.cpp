#include <cmath>
#include <random>

#include "core/files.hpp"
#include "schedule/journal.hpp"
#include "support/catch.hpp"
#include "support/fake_runner.hpp"
#include "support/warnings.hpp"
#include "workers/ranks.hpp"

namespace torchlap::detail {
namespace {

using testing::mentions;

struct Notices : Reporter {
  void progress(const Progress& progress) override { seen.push_back(progress.notice); }
  void end(const Results& /*results*/) override {}
  std::vector<std::string> seen;
};

TEST_CASE("under noise, drift and bursts, 5% is found and identical work is not called different") {
  const auto count = [](double ratio, const auto& wanted) {
    int found = 0;
    for (int seed = 0; seed < 100; ++seed) {
      FakeRunner runner({}, seed);
      runner.noise = 0.02;
      runner.plan.settings.budget = Seconds(2);
      runner.time_of = [&](const std::string& backend) {
        const double burst = std::fmod(runner.clock + seed * 0.01, 0.3) < 0.15 ? 2 : 1;
        return 1e-3 * (backend == "b" ? ratio : 1) * burst * (1 + 0.2 * runner.clock);
      };
      found += wanted(runner.run().comparisons.at(0).verdict) ? 1 : 0;
    }
    return found;
  };
  CHECK(count(1.05, [](Verdict v) { return v == Verdict::slower; }) >= 95);
  CHECK(count(1.0, [](Verdict v) { return v == Verdict::slower || v == Verdict::faster; }) <= 2);
}

TEST_CASE("short calls are batched with one count, and clear results stop early") {
  FakeRunner runner([](const std::string& backend) { return backend == "a" ? 1e-5 : 3e-5; });
  const Results results = runner.run();
  CHECK(results.comparisons.at(0).speedup == Approx(1.0 / 3));
  for (const CellResult& cell : results.cells) {
    CHECK(cell.metric("calls_per_sample").value() == Approx(200).margin(1));
  }
  CHECK(runner.clock == Approx(6 * 0.05 + 0.5).margin(0.05));
}

TEST_CASE("a small budget gets a short warm-up") {
  FakeRunner runner([](const std::string&) { return 1e-4; });
  runner.plan.settings.budget = Seconds(0.2);
  runner.run();
  CHECK(runner.clock == Approx(6 * 0.005 + 0.2).margin(0.015));
}

TEST_CASE("lead-ins stay while one backend slows the next, and go when none does") {
  const double penalty = GENERATE(1.0, 1.15);
  FakeRunner runner({});
  runner.plan.settings.rounds = 100;
  runner.time_of = [&](const std::string& backend) {
    return backend == "b" && runner.previous == "a" ? 2e-3 * penalty : 2e-3;
  };
  CHECK(runner.run().comparisons.at(0).speedup == Approx(1));
  CHECK((runner.last_round.size() > 2) == (penalty > 1));
}

TEST_CASE("a slow pipeline gets its rounds unless a budget forbids, and is told beforehand") {
  FakeRunner runner([](const std::string& backend) { return backend == "a" ? 30 : 20; });
  runner.plan.workloads = {{"1"}, {"2"}, {"3"}, {"4"}};
  const auto notices = std::make_shared<Notices>();
  CHECK(runner.run({.reporters = {notices}}).comparisons.at(3).verdict == Verdict::faster);
  CHECK(mentions(notices->seen, "9 rounds, which take about 450 s"));

  runner.plan.settings.budget = Seconds(1);
  const Comparison comparison = runner.run().comparisons.at(0);
  CHECK(comparison.observations == 1);
  CHECK(comparison.speedup == Approx(1.5));
}

TEST_CASE("warm-up outlasts a slow start, and says when it gave up") {
  FakeRunner runner({});
  runner.plan.backends = {{"a"}};
  runner.time_of = [&](const std::string&) {
    return 0.01 * (1 + 4 * std::max(0.0, 1 - runner.clock));
  };
  const CellResult settled = runner.run().cells[0];
  CHECK(settled.metric("max_time").value() == Approx(0.01));
  CHECK(settled.warnings.empty());

  runner.clock = 0;
  runner.time_of = [&](const std::string&) { return 0.1 * std::exp(-runner.clock); };
  runner.plan.settings.rounds = 1;
  CHECK(mentions(runner.run().cells[0].warnings, "cap"));
}

TEST_CASE("throttled rounds are dropped whole and counted") {
  FakeRunner runner([](const std::string&) { return 0.2; });
  int samples = 0;
  runner.throttled = [&] { return ++samples % 8 == 0; };
  runner.plan.settings.rounds = 20;
  const Results results = runner.run();
  CHECK(results.cells[0].rounds == results.cells[1].rounds);
  CHECK(results.cells[0].samples_s.size() == 15);
  CHECK(mentions(results.cells[0].warnings, "5 of 20 rounds were dropped"));
}

TEST_CASE("when most rounds are throttled, all are kept") {
  FakeRunner runner([](const std::string&) { return 0.2; });
  int samples = 0;
  runner.throttled = [&] { return ++samples > 2; };
  runner.plan.settings.rounds = 20;
  const CellResult cell = runner.run().cells[0];
  CHECK(cell.samples_s.size() == 20);
  CHECK(mentions(cell.warnings, "in 19 of 20 rounds, so all were kept"));
}

TEST_CASE("a lost process costs one cell, and a lost baseline passes to the next") {
  FakeRunner runner({});
  runner.plan.backends = {{"absent"}, {"crashes"}, {"a"}, {"b"}};
  runner.plan.settings.require = {"absent"};
  runner.time_of = [&](const std::string& backend) {
    if (backend == "crashes" && runner.clock > 3) {
      throw ProcessLost(Status::crashed, "signal 11", backend);
    }
    return 0.2;
  };
  const Results results = runner.run();
  CHECK(results.cells[0].status == Status::failed);
  CHECK(results.cells[1].status == Status::crashed);
  CHECK(results.comparison("w", "b").baseline == "a");
  CHECK(results.comparison("w", "b").verdict == Verdict::same);
  CHECK(mentions(results.warnings, "baseline"));
}

TEST_CASE("a reporter that throws loses nothing but its own report") {
  struct Broken : Reporter {
    void end(const Results& /*results*/) override { throw Error("disk full"); }
  };
  const Results results = FakeRunner([](const std::string&) {
                            return 0.2;
                          }).run({.reporters = {std::make_shared<Broken>()}});
  CHECK(results.comparisons.size() == 1);
  CHECK(results.errors == std::vector<std::string>{"disk full"});
  CHECK(results.exit_status() == 1);
}

TEST_CASE("a journal with a torn last line resumes, but only the same study") {
  const TemporaryFolder folder;
  const fs::path file = folder.path() / "journal.jsonl";
  FakeRunner runner([](const std::string&) { return 0.2; });
  runner.plan.workloads = {{"1"}, {"2"}};
  const Params identity{{"seed", "0"}};
  runner.run({.reporters = {journal_reporter(file, identity, [] { return Json(); })}});
  fs::resize_file(file, fs::file_size(file) - 10);

  runner.time_of = [](const std::string&) { return 0.4; };
  const Results resumed = runner.run({.resumed = read_journal(file, identity).cells});
  CHECK(resumed.cell("1", "a").metric("median_time") == 0.2);
  CHECK(resumed.cell("2", "a").metric("median_time") == 0.4);
  CHECK_THROWS_WITH(read_journal(file, {{"seed", "1"}}), ContainsSubstring("seed '0'"));
}

TEST_CASE("a format-1 journal opens, and a newer one is refused") {
  const Journal journal = read_journal("data/format-1/journal.jsonl", {{"study", "sample"}});
  CHECK(journal.cells.at(0).samples_s == std::vector{0.5, 0.25});
  const TemporaryFolder folder;
  write_file(folder.path() / "newer", "{\"format\": 2}\n");
  CHECK_THROWS_WITH(read_journal(folder.path() / "newer", {}), ContainsSubstring("format 2"));
}

TEST_CASE("a journal of release 0.2 holds the cells of its results") {
  const std::vector<CellResult> cells = read_journal("data/release-0.2/stored/journal.jsonl").cells;
  CHECK(cells.size() == 6);
  const Results results = read_results("data/release-0.2/stored/results.json");
  for (const CellResult& cell : cells) {
    CHECK(cell == results.cell(cell.workload, cell.backend));
  }
}

TEST_CASE("the slowest rank is the sample, and any rank's fault is the cell's") {
  const auto reply = [](const Sample& sample) { return Json{{"samples", std::vector{sample}}}; };
  const Json request = {{"op", "sample"}};
  const Sample sample =
      combine_replies(request, {reply({.seconds = 1}), reply({.seconds = 3})})["samples"][0]
          .get<Sample>();
  CHECK(sample.seconds == 3);
  CHECK(sample.metrics.at("rank_0_time").value == 1);
  CHECK(combine_replies(
            request, {reply({.seconds = 1}),
                      reply({.status = Status::failed, .reason = "no"})})["samples"][0]["reason"] ==
        "rank 1: no");
}

TEST_CASE("srun's variables give the rank and the first node") {
  const std::map<std::string, std::string> variables = {
      {"SLURM_PROCID", "3"},
      {"SLURM_STEP_NUM_TASKS", "4"},
      {"SLURM_LOCALID", "1"},
      {"SLURM_STEP_NODELIST", "gpu[07-09,12]x,login1"}};
  for (const auto& [name, value] : variables) {
    ::setenv(name.c_str(), value.c_str(), 1);
  }
  const RankInfo info = rank_from_environment().value();
  for (const auto& [name, value] : variables) {
    ::unsetenv(name.c_str());
  }
  CHECK(std::tuple(info.rank, info.size, info.local_rank, info.host) ==
        std::tuple(3, 4, 1, "gpu07x"));
  CHECK_FALSE(rank_from_environment());
}

}  // namespace
}  // namespace torchlap::detail
