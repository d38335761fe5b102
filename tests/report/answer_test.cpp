#include "report/answer.hpp"

#include <algorithm>
#include <cmath>

#include "results/statistics.hpp"
#include "support/catch.hpp"
#include "support/sample_results.hpp"
#include "torchlap/core/error.hpp"

using namespace torchlap;
using namespace torchlap::detail;
using namespace torchlap::testing;

namespace {

using Lines = std::vector<std::string>;

/// Results with chosen intervals. On each workload, the first cell that is `ok` is the baseline.
struct Scenario {
  Results results{.study = "llm", .complete = true};

  CellResult& cell(const std::string& workload, const std::string& backend,
                   Status status = Status::ok) {
    CellResult& added = results.cells.emplace_back(timed_cell(workload, backend, 0.1));
    added.status = status;
    add_time_metrics(added);
    return added;
  }

  /// Adds `native` first if the workload has no baseline.
  Comparison& compare(const std::string& workload, const std::string& backend, double low,
                      double high) {
    const auto found = std::ranges::find_if(results.cells, [&](const CellResult& other) {
      return other.workload == workload && is_ranked(other);
    });
    const std::string baseline =
        found == results.cells.end() ? cell(workload, "native").backend : found->backend;
    cell(workload, backend);
    return results.comparisons.emplace_back(
        Comparison{.workload = workload,
                   .baseline = baseline,
                   .backend = backend,
                   .speedup = (low + high) / 2,
                   .interval = {low, high},
                   .verdict = verdict_of({.low = std::log(low), .high = std::log(high)})});
  }

  Answer answer() const { return answer_of(results, by_workload(results)); }
  std::string headline() const { return answer().headline; }
};

}  // namespace

TEST_CASE("with no winner, the answer has the two largest shares, which fit in the run") {
  Scenario scenario;
  scenario.compare("w", "math", 0.9, 0.95);
  CellResult& baseline = scenario.results.cells.front();
  baseline.breakdown = {{.layer = "mlp", .share = 0.7, .kind = "linear layers"},
                        {.layer = "self", .share = 0.15, .kind = "attention"},
                        {.layer = "cross", .share = 0.1, .kind = "attention"},
                        {.layer = "norm", .share = 0.05}};
  const std::string start = "Linear layers take 70% of the time, and attention ";
  CHECK(scenario.answer().lines == Lines{start + "25%."});

  baseline.metrics["attention_share"] = {20, "%"};
  CHECK(scenario.answer().lines == Lines{start + "20%."});

  baseline.metrics["attention_share"] = {40, "%"};  // with the 70%, more than the run
  CHECK(scenario.answer().lines == Lines{start + "25%."});
}

TEST_CASE("an unresolved comparison by calls says what is known") {
  Scenario scenario;
  scenario.compare("w", "math", 0.972, 0.995).pairing = Pairing::calls;
  CHECK(scenario.headline() == "Keep native: nothing is faster. math is within 3% of native.");

  scenario.compare("w", "flash", 0.99, 1.035).pairing = Pairing::calls;
  CHECK(scenario.headline() ==
        "No answer yet: flash is unresolved, and could be up to 1.04x the speed of native. flash "
        "and math are within 4% of native.");
}

TEST_CASE("workloads that call for different choices get a line each") {
  const Answer answer = Scenario{sample_paired_calls()}.answer();
  CHECK(answer.headline ==
        "No backend is known to win everywhere: flash_varlen is faster than native on 1 of 2 "
        "workloads, and slower on 1.");
  CHECK(answer.lines ==
        Lines{"Keep native for single: nothing is faster. Attention is 5% of the time, so no "
              "kernel can give more than 1.06x.",
              "Use flash_varlen for batch: 1.08x (1.07 to 1.09) the speed of native."});
  CHECK(answer.notes == Lines{"native and flash ran the very same kernel (flash)."});
}

TEST_CASE("workloads that agree share the study's sentence") {
  Scenario study;
  study.compare("single", "flash", 1.09, 1.11);
  study.compare("batch", "flash", 1.3, 1.5);
  CHECK(study.headline() ==
        "Use flash: faster than native on every workload, 1.24x (1.19 to 1.29) overall.");
  CHECK(study.answer().details().empty());
}

TEST_CASE("the answer says what a lossy winner costs") {
  Scenario study;
  for (const auto& [workload, error, psnr] :
       {std::tuple{"single", 0.01, 31.0}, {"batch", 0.02, 35.0}}) {
    study.compare(workload, "int8", 1.3, 1.5);
    study.results.cells.back().metrics.insert({{"tolerance", {0.05}},
                                               {"error", {error, "", Better::lower}},
                                               {"psnr", {psnr, "dB", Better::higher}}});
  }
  CHECK_THAT(
      study.headline(),
      Catch::Matchers::EndsWith(" int8 is lossy: at worst relative error 0.02 and PSNR 31.0 dB."));
}

TEST_CASE("a time far past the device's ceiling gets no verdict") {
  const double share = GENERATE(120.0, 5000.0);
  Results results{.study = "kernels", .complete = true};
  for (const auto& [backend, seconds] : {std::pair{"native", 0.1}, {"cached", 0.001}}) {
    results.cells.push_back(timed_cell("case", backend, seconds));
  }
  results.cells.back().metrics["roofline_share"] = {share, "%"};
  analyse(results);
  const Answer answer = answer_of(results, by_workload(results));
  CHECK(results.comparisons.at(0).verdict == (share < 200 ? Verdict::faster : Verdict::unresolved));
  CHECK(answer.headline.starts_with(share < 200 ? "Use cached" : "Keep native"));
  CHECK(answer.faults.size() == (share < 200 ? 0 : 1));
}

TEST_CASE("a winner of the study is faster or the same on every workload") {
  Scenario study;
  study.compare("batch", "flash", 1.2, 1.3);
  SECTION("the same") {
    study.compare("single", "flash", 0.99, 1.01);
    CHECK(study.headline().starts_with(
        "Use flash: faster than native on 1 of 2 workloads, and the same on 1;"));
  }
  SECTION("unresolved") {
    study.compare("single", "flash", 0.8, 1.6);
    CHECK(study.headline().starts_with("No backend is known to win everywhere"));
  }
  SECTION("crashed") {
    study.cell("single", "native");
    study.cell("single", "flash", Status::crashed);
    CHECK(study.headline().ends_with("on 1 of 2 workloads, and not compared on 1."));
    CHECK(study.answer().faults == Lines{"flash crashed on single."});
  }
}

TEST_CASE("faster backends are told apart only if their intervals are") {
  Scenario study;
  study.compare("w", "a", 1.04, 1.08);
  study.compare("w", "b", 1.07, 1.13);
  study.compare("w", "c", 1.02, 1.06);
  CHECK(study.headline() ==
        "Use b or a; they cannot be told apart. b is 1.10x (1.07 to 1.13) the speed of native.");
  study.compare("w", "d", 1.2, 1.3);
  CHECK(study.headline() == "Use d: 1.25x (1.20 to 1.30) the speed of native.");
}

TEST_CASE("an unresolved backend is never the winner, however high its estimate") {
  Scenario study;
  study.compare("w", "a", 1.04, 1.08);
  study.compare("w", "b", 0.9, 1.03);
  study.compare("w", "c", 0.9, 2).budget_needed_s = 31.2;
  CHECK(study.headline() ==
        "Use a: 1.06x (1.04 to 1.08) the speed of native. c is unresolved, and could be faster "
        "still. About 32 s a workload (--budget 32) should settle that.");
}

TEST_CASE("nothing is faster only if no interval leaves room for it") {
  Scenario study;
  study.compare("w", "a", 0.9, 0.995);
  CHECK(study.headline() == "Keep native: nothing is faster.");

  study.compare("w", "b", 0.8, 1.251);
  const std::string open =
      "No answer yet: b is unresolved, and could be up to 1.26x the speed of native.";
  CHECK(study.headline() == open);
  study.results.comparisons.back().budget_needed_s = 1234;
  CHECK(study.headline() == open + " About 1300 s a workload (--budget 1300) should settle that.");

  study.compare("w", "c", 0.5, 1.5).interval = {};
  CHECK(study.headline() ==
        "No answer yet: c and b are unresolved, with too few observations for an interval. About "
        "1300 s a workload (--budget 1300) should settle 1 of the 2.");
}

TEST_CASE("the attention ceiling is given only where it is low enough to matter") {
  Scenario study;
  study.compare("v", "a", 0.9, 0.95);
  study.compare("w", "a", 0.9, 0.95);
  study.results.cells[0].metrics["attention_share"] = {5, "%"};
  CHECK(study.headline() == "Keep native: nothing is faster.");
  study.results.cells[2].metrics["attention_share"] = {20, "%"};
  CHECK(study.headline().ends_with(
      "Attention is at most 20% of the time, so no kernel can give more than 1.25x."));
  study.results.cells[2].metrics["attention_share"] = {GENERATE(80.0, 100.0, 104.0), "%"};
  CHECK(study.headline() == "Keep native: nothing is faster.");
}

TEST_CASE("the attention ceiling is given with an unresolved interval that exceeds it") {
  Scenario study;
  study.compare("w", "a", 0.8, 1.2);
  study.results.cells[0].metrics["attention_share"] = {5, "%"};
  CHECK(study.headline().ends_with("could be up to 1.20x the speed of native."));
  study.results.cells[1].kernel = "a";
  CHECK_THAT(study.headline(), !ContainsSubstring("Attention"));
  study.results.cells[1].kernel_alone = true;
  CHECK(study.headline() ==
        "No answer yet: a is unresolved. Attention is 5% of the time, so no kernel can give more "
        "than 1.06x.");
  study.results.comparisons[0].interval.high = 1.04;
  CHECK_THAT(study.headline(), !ContainsSubstring("Attention"));
  study.results.cells[0].metrics["attention_share"] = {1, "%"};
  CHECK(study.headline().starts_with("Keep native: no backend here is more than 1.011x"));
}

TEST_CASE("a backend that is wrong anywhere is recommended nowhere") {
  Scenario study;
  study.compare("single", "sloppy", 2, 2.1);
  study.compare("single", "math", 0.8, 0.9);
  study.compare("batch", "math", 0.8, 0.9);
  study.cell("batch", "sloppy", Status::wrong);
  CHECK(study.headline() == "Keep native: nothing that works is faster.");
  CHECK(study.answer().details() == Lines{"sloppy is wrong on batch: do not use it."});
}

TEST_CASE("a baseline that is wrong elsewhere is not kept") {
  Scenario study;
  study.compare("single", "a", 0.8, 0.9);
  study.cell("batch", "native", Status::wrong);
  study.cell("batch", "a");
  study.compare("batch", "b", 0.8, 0.9);
  const Answer answer = study.answer();
  CHECK(answer.headline == "No winner: nothing that works is faster than the baseline.");
  CHECK(answer.lines == Lines{"No winner for single: nothing that works is faster than native.",
                              "Keep a for batch: nothing that works is faster."});
}

TEST_CASE("a lost baseline is named, and speedups over different baselines are not averaged") {
  Scenario study;
  study.cell("single", "cudnn", Status::skipped);
  study.compare("single", "flash", 1.2, 1.3);
  CHECK(study.headline() == "Use flash: 1.25x (1.20 to 1.30) the speed of native.");
  CHECK(study.answer().notes == Lines{"cudnn was skipped, so native is the baseline."});
  study.cell("batch", "cudnn");
  study.compare("batch", "flash", 1.2, 1.3);
  CHECK_THAT(study.headline(), !ContainsSubstring("overall"));
  CHECK(study.answer().notes == Lines{"cudnn was skipped on single, so native is the baseline."});
}

TEST_CASE("a run that stopped early does not say that nothing is faster") {
  Scenario study;
  study.results.complete = false;
  study.compare("single", "a", 0.8, 0.9);
  study.cell("batch", "native", Status::pending);
  study.cell("batch", "a", Status::pending);
  CHECK(study.headline() ==
        "The run is not complete. No answer yet: some backends are still to be compared with "
        "native.");
  CHECK(study.answer().lines == Lines{"Keep native for single: nothing is faster.",
                                      "No answer for batch: nothing was timed."});
}

TEST_CASE("studies with no comparison say why") {
  Scenario study;
  CHECK(study.headline() == "No answer: nothing was timed.");
  study.cell("w", "a");
  CHECK(study.headline() == "Nothing to compare: one backend was timed, at 100.0 ms a run.");
  study.cell("w", "b", Status::failed);
  CHECK(study.headline() == "Nothing to compare: only a was timed, at 100.0 ms a run.");
  CHECK(study.answer().faults == Lines{"b failed."});
  study.cell("w", "c");  // as a recorder leaves it
  CHECK(study.headline() == "No verdict: the backends were timed, but not side by side.");
}

TEST_CASE("an unpaired speedup says that it is") {
  Scenario study;
  study.compare("w", "a", 1.2, 1.3).paired = false;
  CHECK(study.headline() == "Use a: 1.25x (1.20 to 1.30, unpaired) the speed of native.");
}

TEST_CASE("the same kernel with other parameters, or with anything else, is not the very same") {
  Scenario study;
  for (const char* backend : {"a", "b", "c", "d", "e"}) {
    CellResult& cell = study.cell("w", backend);
    cell.kernel = backend[0] < 'e' ? "tiled" : "";
    cell.kernel_alone = backend[0] < 'd';
  }
  study.results.cells[1].params.set("tile", std::int64_t{64});
  study.cell("v", "a");
  CHECK(study.answer().notes == Lines{"a and c ran the very same kernel (tiled) on w."});
}

TEST_CASE("the choice on a workload is the backend that the answer says to use or keep") {
  Scenario study;
  for (const auto& [workload, low, high] :
       {std::tuple{"wins", 1.4, 1.6}, {"loses", 0.5, 0.6}, {"open", 0.9, 1.3}}) {
    study.cell(workload, "a");
    study.compare(workload, "b", low, high);
  }
  study.cell("alone", "a");
  CHECK(study.results.choice("wins") == "b");
  CHECK(study.results.choice("loses") == "a");
  CHECK_FALSE(study.results.choice("open"));
  CHECK_FALSE(study.results.choice("alone"));
  CHECK_THROWS_AS(study.results.choice("none"), Error);
  CHECK(nlohmann::json::parse(to_json(study.results))["choices"].dump() ==
        R"({"alone":null,"loses":"a","open":null,"wins":"b"})");
  study.cell("late", "b", Status::wrong);
  CHECK(study.results.choice("wins") == "a");
}

TEST_CASE("between builds the answer is what changed, slowdowns first") {
  Scenario study;
  const auto compare = [&](const std::string& workload, double low, double high) {
    study.cell(workload, "old");
    study.compare(workload, "new", low, high);
  };
  compare("u", 1.4, 1.6);
  CHECK(study.headline().starts_with("Use new"));
  study.results.compares_builds = true;
  CHECK(study.headline() == "The new build is faster: 1.50x (1.40 to 1.60) the speed of the old.");
  compare("v", 0.995, 1.005);
  compare("w", 0.7, 0.9);
  CHECK(
      study.headline() ==
      "The new build is slower than the old on 1 of 3 workloads, faster on 1, and the same on 1.");
  CHECK(study.answer().lines.front() ==
        "The new build is slower on w: 0.80x (0.70 to 0.90) the speed of the old.");

  SECTION("stored runs have estimates only") {
    for (Comparison& comparison : study.results.comparisons) {
      comparison.verdict = Verdict::unresolved;
      comparison.paired = false;
    }
    CHECK(study.headline() ==
          "No verdict on any workload. The unpaired estimates put the new build at 0.80x to 1.50x "
          "the speed of the old.");
    CHECK(study.answer().lines.empty());
  }
  SECTION("a kernel of one name may differ between builds") {
    for (CellResult& cell : study.results.cells) {
      cell.kernel = "mine";
    }
    CHECK(study.answer().notes.empty());
  }
  SECTION("wrong results come before speed") {
    study.cell("x", "old");
    study.cell("x", "new", Status::wrong);
    CHECK(study.headline() == "The new build gives wrong results, whatever its speed.");
  }
}

TEST_CASE("a sweep's workloads share a line for each choice") {
  const Answer answer = Scenario{sample_sweep(600)}.answer();
  CHECK(answer.headline ==
        "No backend is known to win everywhere: b is faster than a on 200 of 600 workloads, slower "
        "on 200, and the same on 200.");
  CHECK(answer.lines == Lines{"Keep a for 400 workloads (such as case 1): nothing is faster.",
                              "Use b for 200 workloads (such as case 0): faster than a on each, "
                              "2.00x (2.00 to 2.00) overall."});
}

TEST_CASE("the answer stays short with many backends and long names") {
  Scenario study;
  for (int i = 0; i < 100; ++i) {
    const std::string name = std::to_string(i) + std::string(1000, 'x');
    study.compare(name, name, 1.2, 1.3);
    study.cell(name, "broken " + name, Status::failed);
  }
  const Answer answer = study.answer();
  CHECK(answer.lines.back() == "The tables have the other 92 workloads.");
  CHECK(answer.faults.back() == "... and 95 more.");
  for (const std::string& line : answer.details()) {
    CHECK(line.size() < 300);
  }
}
