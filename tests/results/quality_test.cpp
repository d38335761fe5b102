#include "results/quality.hpp"

#include "results/slowdown.hpp"
#include "support/catch.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// An exact baseline, and backends that are 2 and 4 times as fast and ever more lossy.
Results lossy_study(const std::string& bar) {
  Results results{.study = "bar", .complete = true, .planned_comparisons = 2, .quality = bar};
  for (const auto& [name, seconds, kl] :
       {std::tuple("exact", 4.0, 0.0), {"int8", 2.0, 0.01}, {"int4", 1.0, 0.3}}) {
    CellResult& cell = results.cells.emplace_back(
        CellResult{.workload = "one", .backend = name, .status = Status::ok, .differs = kl > 0});
    cell.metrics["kl_divergence"] = {kl};
    for (std::int64_t round = 0; round < 20; ++round) {
      cell.samples_s.push_back(seconds);
      cell.rounds.push_back(round);
    }
  }
  analyse(results);
  return results;
}

TEST_CASE("the fastest backend within the bar is chosen") {
  CHECK(lossy_study("kl=0.5").choice("one") == "int4");
  CHECK(lossy_study("measure").choice("one") == "exact");
  CHECK(lossy_study("").choice("one") == "exact");
  // A bar on figures that nothing measured accepts no loss.
  CHECK(lossy_study("psnr=30").choice("one") == "exact");
  Results results = lossy_study(" KL = 0.02 , top1=95");
  CHECK(results.choice("one") == "int8");
  CHECK(results.cells[2].status == Status::too_lossy);
  CHECK(results.cells[2].reason == "kl is 0.3, and the bar is 0.02");
  CHECK(results.comparison("one", "int4").speedup == Approx(4));
  CHECK(results.exit_status() == 0);
  results.quality = "kl=1";
  analyse(results);
  CHECK(results.cells[2].status == Status::ok);
}

TEST_CASE("a backend that differs does not escape the bar when the baseline is lost") {
  Results results = lossy_study("kl=0.001");
  results.cells[0].status = Status::skipped;
  results.cells[1].status = Status::ok;
  analyse(results);
  CHECK(results.cells[1].status == Status::too_lossy);
  CHECK(results.choice("one") == std::nullopt);
}

TEST_CASE("a loss that one rank or launch found is kept") {
  const Results results = lossy_study("measure");
  CellResult cell = results.cells[0];
  keep_worse_loss(cell, results.cells[2]);
  keep_worse_loss(cell, results.cells[0]);
  CHECK(cell.differs);
  CHECK(cell.metric("kl_divergence") == 0.3);
}

TEST_CASE("no gate passes a build that differs, but within limits") {
  const auto failures = [](const std::string& bar) {
    Results results = lossy_study(bar);
    results.cells.pop_back();
    analyse(results);
    return gate_slowdown(results).size();
  };
  CHECK(failures("") == 1);
  CHECK(failures("kl=0.001") == 1);
  CHECK(failures("kl=0.1") == 0);
}

TEST_CASE("parts with other bars are not merged") {
  CHECK_THROWS_WITH(merge({lossy_study(""), lossy_study("kl=1")}),
                    ContainsSubstring("quality bars"));
}

TEST_CASE("a bar that cannot be meant is refused") {
  const std::string bar = GENERATE("kl", "kl=", "kl=-1", "kl=0,02", "top1=0.95", "top1=101",
                                   "ssim=90", "bleu=3", "kl=nan", "measure,kl=1", ",");
  CAPTURE(bar);
  CHECK_THROWS_AS(require_valid_quality(bar), InputError);
}

}  // namespace
}  // namespace torchlap::detail
