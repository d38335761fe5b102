#include "schedule/differences.hpp"

#include <fmt/format.h>

#include <random>

#include "schedule/breakdown.hpp"
#include "support/catch.hpp"

namespace torchlap::detail {
namespace {

/// A head of 20 ms, and 20 blocks of a linear layer of 3 ms and a norm of 1 ms. The machine's speed
/// moves by 10% from run to run, each layer's by 3%, and now and then one is held up for 1 ms.
std::vector<WatchedRun> noisy_runs(
    std::mt19937_64& random, const std::function<double(const std::string&, double)>& change) {
  std::normal_distribution<double> noise;
  std::vector<WatchedRun> runs(7);
  for (WatchedRun& run : runs) {
    run.push_back({"head", "aten::mm", "linear layers", 1, 0.02});
    for (int i = 0; i < 20; ++i) {
      run.push_back({fmt::format("blocks.{}.up", i), "aten::mm", "linear layers", 1, 0.003});
      run.push_back({fmt::format("blocks.{}.norm", i), "", "", 1, 0.001});
    }
    const double speed = std::exp(0.1 * noise(random));
    for (WatchedTime& time : run) {
      time.seconds = change(time.layer, time.seconds) * speed * std::exp(0.03 * noise(random)) +
                     (random() % 100 == 0 ? 0.001 : 0);
    }
  }
  return runs;
}

double unchanged(const std::string& /*layer*/, double seconds) { return seconds; }

TEST_CASE("a cost of 1% in one layer is named first, and no cost is not named") {
  std::mt19937_64 random(1);
  int named = 0;
  int silent = 0;
  for (int trial = 0; trial < 100; ++trial) {
    const std::string slow =
        fmt::format("blocks.{}.{}", trial % 20, trial % 3 == 0 ? "up" : "norm");
    const auto planted = [&](const std::string& layer, double seconds) {
      return seconds + (layer == slow ? 0.001 : 0);
    };
    const auto baseline = noisy_runs(random, unchanged);
    const auto found = differences_of(baseline, noisy_runs(random, planted));
    named += !found.empty() && found[0].layer == slow && std::abs(found[0].extra - 0.01) < 0.0025
                 ? 1
                 : 0;
    silent += differences_of(baseline, noisy_runs(random, unchanged)).empty() ? 1 : 0;
  }
  CHECK(named >= 95);
  CHECK(silent >= 95);
}

TEST_CASE("a change of most layers is not taken for the machine's") {
  std::mt19937_64 random(2);
  const auto tripled = [](const std::string& layer, double seconds) {
    return layer.ends_with("norm") ? seconds : 3 * seconds;
  };
  const auto baseline = noisy_runs(random, unchanged);
  const auto found = differences_of(baseline, noisy_runs(random, tripled));
  REQUIRE(found.size() >= 2);
  CHECK(found[0].layer == "blocks.*.up");
  CHECK(found[0].kind == "linear layers");
  CHECK(found[0].interval.low.value() < 1.2);
  CHECK(found[0].interval.high.value() > 1.2);
  CHECK(found[1].layer == "head");
}

TEST_CASE("a breakdown adds up, however many rows it has") {
  WatchedRun run;
  for (int i = 1; i <= 200; ++i) {
    run.push_back({fmt::format("layer{}", i), "", "", 1, 1.0 * i});
  }
  const std::vector<BreakdownRow> rows = breakdown_of({&run, 1});
  double sum = 0;
  for (const BreakdownRow& row : rows) {
    sum += row.share;
  }
  CHECK(rows.size() < 60);
  CHECK(rows.front().layer == "layer200");
  CHECK(sum == Approx(1));
}

}  // namespace
}  // namespace torchlap::detail
