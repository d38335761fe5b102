#include "workers/launch_totals.hpp"

#include "results/analysis.hpp"
#include "support/catch.hpp"

namespace torchlap::detail {
namespace {

CellResult launch_taking(double seconds) {
  CellResult cell{.status = Status::ok, .samples_s = {seconds}, .rounds = {0}};
  cell.metrics["images_per_second"] = {2 / seconds, "1/s"};
  cell.stages = {{"decode", seconds / 2, 1}};
  add_time_metrics(cell);
  return cell;
}

TEST_CASE("rates and stages are of all launches, though the first was slow") {
  CellResult first = launch_taking(8);
  first.metrics["items_per_second"] = {1.0 / 8, "1/s"};
  first.metrics["peak_memory_bytes"] = {100, "bytes"};
  LaunchTotals totals;
  CellResult total;
  totals.add(total, first, 0, 0);
  totals.add(total, launch_taking(1), 1, 1);
  totals.add(total, launch_taking(2), 2, 2);
  CHECK(total.launches == std::vector<std::int64_t>{0, 1, 2});
  CHECK(total.metric("median_time") == 2);
  CHECK(total.metric("images_per_second") == 1);
  CHECK(total.metric("items_per_second").value_or(0) == Approx(0.5));
  CHECK(total.metric("peak_memory_bytes") == 100);
  CHECK(total.stages.at(0).seconds == 1);
}

}  // namespace
}  // namespace torchlap::detail
