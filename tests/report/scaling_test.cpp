#include "report/scaling.hpp"

#include <algorithm>

#include "core/strings.hpp"
#include "report/answer.hpp"
#include "report/charts/charts.hpp"
#include "report/charts/page.hpp"
#include "report/csv.hpp"
#include "results/results_json.hpp"
#include "support/catch.hpp"
#include "support/sample_results.hpp"

using namespace torchlap;
using namespace torchlap::detail;
using namespace torchlap::testing;

namespace {

/// `a` takes 10 ms at every batch, and `b` these seconds, or is skipped for 0.
Results along_batch(const std::vector<std::pair<std::int64_t, double>>& seconds_of_b) {
  Results results{.study = "model", .complete = true};
  for (const auto& [batch, seconds] : seconds_of_b) {
    const std::string name = "run batch=" + std::to_string(batch);
    for (CellResult cell : {timed_cell(name, "a", 0.01), timed_cell(name, "b", seconds)}) {
      if (cell.samples_s.front() == 0) {
        cell = {.workload = name, .backend = "b", .status = Status::skipped, .reason = "no room"};
      }
      cell.params.set("batch", batch);
      cell.point = AxisPoint{"run", cell.params};
      results.cells.push_back(std::move(cell));
    }
  }
  analyse(results);
  return results;
}

std::vector<std::string> changes_in(const Results& results) {
  return winner_changes(by_workload(results), {});
}

}  // namespace

TEST_CASE("the answer names where the winner changes, in the order of the values") {
  const Results results = along_batch({{16, 0.005}, {1, 0.02}, {4, 0.005}, {2, 0.02}, {32, 0}});
  const std::string line =
      "The winner changes with batch: a at 1 to 2, then b at 4 to 16, then a at 32.";
  CHECK(answer_of(results, by_workload(results)).lines.at(0) == line);
  const Results stored = results_from_json(detail::to_json(results), "stored");
  CHECK(changes_in(stored) == std::vector<std::string>{line});
}

TEST_CASE("a tie, an open verdict or a wrong backend is no change of winner") {
  CHECK(changes_in(along_batch({{1, 0.01}, {2, 0.005}})).empty());

  Results results = along_batch({{1, 0.02}, {2, 0.005}});
  CHECK(changes_in(results).size() == 1);
  CHECK(winner_changes(by_workload(results), {"b"}).empty());
  results.comparisons[0].verdict = Verdict::unresolved;
  results.comparisons[0].interval = {0.4, 1.2};
  CHECK(changes_in(results).empty());
}

TEST_CASE("the scaling chart has a line for each backend, with a gap where it has no time") {
  const Results results = along_batch({{1, 0.02}, {2, 0}, {4, 0.005}, {8, 0.005}});
  const Drawing drawing = scaling_lines(results, by_workload(results)).value();
  std::vector<const Dots*> of_b;
  int segments_of_b = 0;
  for (const Shape& shape : drawing.shapes) {
    if (const auto* dots = std::get_if<Dots>(&shape);
        dots != nullptr && dots->colour == series_colour(1)) {
      of_b.push_back(dots);
    }
    const auto* stroke = std::get_if<Stroke>(&shape);
    segments_of_b += stroke != nullptr && stroke->colour == series_colour(1) ? 1 : 0;
  }
  REQUIRE(of_b.size() == 2);
  const std::vector<Point>& throughput = of_b[0]->centres;
  const std::vector<Point>& latency = of_b[1]->centres;
  REQUIRE(throughput.size() == 3);
  CHECK(throughput[1].y < throughput[0].y);
  CHECK(latency[1].y > latency[0].y);
  CHECK(latency[1].x - latency[0].x == Approx(2 * (latency[2].x - latency[1].x)));
  CHECK(segments_of_b == 2);
  CHECK_THAT(to_svg(drawing), ContainsSubstring("skipped: no room"));

  const Results plain = sample_study();
  CHECK_FALSE(scaling_lines(plain, by_workload(plain)).has_value());
}

TEST_CASE("results.csv has a column for each parameter") {
  const std::vector<std::string> rows = split(to_csv(along_batch({{-4, 0.02}})), '\n');
  const std::vector<std::string> header = split(rows[0], ',');
  const auto column = std::ranges::find(header, "param:batch") - header.begin();
  CHECK(split(rows[1], ',').at(column) == "-4");
}
