#include "report/charts/charts.hpp"

#include <algorithm>

#include "core/files.hpp"
#include "report/charts/page.hpp"
#include "report/html.hpp"
#include "support/catch.hpp"
#include "support/sample_results.hpp"
#include "torchlap/report/reporters.hpp"

using namespace torchlap;
using namespace torchlap::detail;
using namespace torchlap::testing;

namespace {

std::vector<Box> boxes_in(const Drawing& drawing, Colour colour) {
  std::vector<Box> boxes;
  for (const Shape& shape : drawing.shapes) {
    if (const auto* box = std::get_if<Box>(&shape); box != nullptr && box->colour == colour) {
      boxes.push_back(*box);
    }
  }
  return boxes;
}

double length_of(const Box& box) { return box.opposite.x - box.corner.x; }

struct PlacedText {
  std::string text;
  double left;
  double right;
  double y;
};

/// What is off the page or written over another text.
std::vector<std::string> misplaced_texts(const Drawing& drawing) {
  std::vector<PlacedText> placed;
  std::vector<std::string> faults;
  for (const Shape& shape : drawing.shapes) {
    if (const auto* label = std::get_if<Label>(&shape)) {
      const double width = text_width(label->shown(), label->size);
      const double left = label->at.x - width * static_cast<int>(label->anchor) / 2;
      const PlacedText text{label->text, left, left + width, label->at.y};
      const auto overlaps = [&](const PlacedText& other) {
        return std::abs(other.y - text.y) < 11 && other.left < text.right &&
               text.left < other.right;
      };
      const bool inside =
          text.left >= 0 && text.right <= drawing.width && text.y > 0 && text.y < drawing.height;
      if (!inside || std::ranges::any_of(placed, overlaps)) {
        faults.push_back(text.text);
      }
      placed.push_back(text);
    }
  }
  return faults;
}

}  // namespace

TEST_CASE("bars are in proportion to time, and cells that are not ranked say why") {
  const Results results = sample_study();
  const Drawing chart = time_bars(results, by_workload(results));
  CHECK(length_of(boxes_in(chart, verdict_colour(Verdict::faster)).at(0)) /
            length_of(boxes_in(chart, kBaselineColour).at(0)) ==
        Approx(0.8));
  for (const char* part : {">flash<", ">80.00 ms<", ">faster: 1.250x<", ">skipped: needs CUDA<",
                           ">wrong: it drops the mask<"}) {
    CHECK_THAT(to_svg(chart), ContainsSubstring(part));
  }
}

TEST_CASE("bars of a few whole runs carry no speedup that they could deny") {
  const Results results = sample_paired_calls();
  const Drawing chart = time_bars(results, by_workload(results));
  CHECK(boxes_in(chart, kBaselineColour).size() == results.cells.size());
  CHECK_THAT(to_svg(chart), ContainsSubstring("median and range of 3 whole runs") &&
                                !ContainsSubstring("slower") && !ContainsSubstring("0.960x"));
  for (const NamedChart& other : charts_of(results)) {
    CHECK_THAT(misplaced_texts(other.drawing), Catch::Matchers::IsEmpty());
  }
}

TEST_CASE("each interval lies on the side of parity that its verdict names") {
  Results results = sample_paired_calls();
  results.comparisons[2].verdict = Verdict::unresolved;
  results.comparisons[2].interval = {};
  const Drawing chart = *speedup_intervals(results, by_workload(results),
                                           GENERATE(ChartWidth::wide, ChartWidth::narrow));
  const auto first = [&](Verdict verdict) {
    return boxes_in(chart, verdict_colour(verdict)).at(0);
  };
  CHECK(first(Verdict::slower).opposite.x < first(Verdict::same).corner.x);
  CHECK(first(Verdict::same).opposite.x < first(Verdict::faster).corner.x);
  // An interval with no bounds spans all the others.
  CHECK(first(Verdict::unresolved).corner.x < first(Verdict::slower).corner.x);
  CHECK(first(Verdict::unresolved).opposite.x > first(Verdict::faster).opposite.x);
  CHECK_THAT(to_svg(chart),
             ContainsSubstring(">faster: 1.080x<") && ContainsSubstring(">batch: against native<"));
  CHECK_THAT(misplaced_texts(chart), Catch::Matchers::IsEmpty());
}

TEST_CASE("the chart of speedups shows failures, and needs a comparison") {
  Results results = sample_study();
  CHECK_THAT(to_svg(*speedup_intervals(results, by_workload(results))),
             ContainsSubstring(">wrong: it drops the mask<"));
  results.comparisons.clear();
  CHECK_FALSE(speedup_intervals(results, by_workload(results)));
}

TEST_CASE("a nested stage is not counted twice") {
  const Results results = sample_study();
  const Drawing chart = *stage_bars(results, by_workload(results));
  CHECK_THAT(to_svg(chart), !ContainsSubstring("decode/step"));
  // The first box of each colour is the legend's.
  CHECK(length_of(boxes_in(chart, series_colour(1)).at(1)) /
            length_of(boxes_in(chart, series_colour(0)).at(1)) ==
        Approx(4));
}

TEST_CASE("twice and half the speed are as far from parity") {
  const Results results = sample_sweep(3);
  const Drawing chart = *sweep_ratios(results, by_workload(results));
  const Box faster = boxes_in(chart, verdict_colour(Verdict::faster)).at(1);
  const Box slower = boxes_in(chart, verdict_colour(Verdict::slower)).at(1);
  CHECK(faster.corner.x == slower.corner.x);
  CHECK(length_of(faster) > 0);
  CHECK(length_of(faster) == Approx(-length_of(slower)));
}

TEST_CASE("texts stay on the page and apart") {
  const int backends = GENERATE(1, 12);
  const int workloads = GENERATE(0, 2, 30, 500);
  const int length = GENERATE(1, 300);
  CAPTURE(backends, workloads, length);
  Results results{.study = std::string(length, 'S'), .complete = true};
  for (int w = 0; w < workloads; ++w) {
    for (int b = 0; b < (workloads == 500 ? std::min(backends, 2) : backends); ++b) {
      results.cells.push_back(timed_cell(std::string(length, 'W') + std::to_string(w),
                                         std::string(length, 'm') + std::to_string(b),
                                         1e-5 * (1 + w * w) * (1 + b)));
      results.cells.back().stages = {{std::string(length, 's'), 1e-5}};
    }
  }
  analyse(results);
  for (const NamedChart& chart : charts_of(results)) {
    CHECK_THAT(misplaced_texts(chart.drawing), Catch::Matchers::IsEmpty());
  }
  if (workloads == 2 && backends > 1) {
    CHECK_THAT(
        misplaced_texts(*speedup_intervals(results, by_workload(results), ChartWidth::narrow)),
        Catch::Matchers::IsEmpty());
  }
}

TEST_CASE("times of zero and of absurd size are drawn at finite places") {
  Results results{
      .study = "s",
      .cells = {timed_cell("w", "a", 0), timed_cell("w", "b", 1e300), timed_cell("v", "a", 1e-300)},
      .sweep = GENERATE(false, true)};
  analyse(results);
  for (const NamedChart& chart : charts_of(results)) {
    CHECK_THAT(to_svg(chart.drawing), !ContainsSubstring("nan") && !ContainsSubstring("\"inf"));
    CHECK_NOTHROW(to_png(chart.drawing));
  }
}

TEST_CASE("a long name keeps both its ends") {
  const std::string shown =
      Label{.text = "first" + std::string(200, 'x') + "last", .room = 150}.shown();
  CHECK((shown.starts_with("first") && shown.ends_with("last") && text_width(shown) <= 150));
}

TEST_CASE(
    "charts are written in each format that the build has, and the page says if PNG is missing") {
  const TemporaryFolder folder;
  write_file(folder.path() / "ratios.svg", "someone else's");
  report_results(sample_study(), folder_reporters(folder.path()));
  CHECK(read_bytes(folder.path() / "ratios.svg") == "someone else's");
  CHECK(fs::exists(folder.path() / "stages.svg"));
  CHECK(fs::exists(folder.path() / "speedups.svg"));
  CHECK(fs::exists(folder.path() / "speedups.png") == can_draw_png());
  CHECK(fs::exists(folder.path() / "stages.png") == can_draw_png());
  CHECK(occurrences(read_bytes(folder.path() / "report.html"), "without Cairo") ==
        (can_draw_png() ? 0 : 1));

  CHECK_THROWS_WITH(chart_reporter(folder.path())->end(sample_sweep(3)),
                    ContainsSubstring("ratios.svg would be replaced"));
  CHECK(read_bytes(folder.path() / "ratios.svg") == "someone else's");
  fs::remove(folder.path() / "ratios.svg");
  chart_reporter(folder.path())->end(sample_sweep(3));
  CHECK_FALSE(fs::exists(folder.path() / "stages.svg"));
  CHECK_FALSE(fs::exists(folder.path() / "stages.png"));
  CHECK_FALSE(fs::exists(folder.path() / "speedups.svg"));
  CHECK_FALSE(fs::exists(folder.path() / "speedups.png"));
}
