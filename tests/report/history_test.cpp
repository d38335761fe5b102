#include "torchlap/report/history.hpp"

#include <future>
#include <set>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "report/history/history_charts.hpp"
#include "support/catch.hpp"
#include "support/sample_results.hpp"

using namespace torchlap;
using namespace torchlap::detail;
using namespace torchlap::testing;

namespace {

struct History {
  TemporaryFolder folder;
  fs::path json = folder.path() / "inference_metrics.json";
  fs::path csv = folder.path() / "inference_metrics.csv";

  void add(const std::string& run_id) const {
    Results results = sample_study();
    results.environment.set("run_id", run_id);
    history_reporter(folder.path())->end(results);
  }
  /// A run of the workloads "single" and "batch" on one backend.
  void add_work(std::int64_t time, const Params& identity, double rate) const {
    Results results = sample_study();
    results.environment.set("run_id", time).set("timestamp", time);
    results.identity = identity;
    results.cells = {results.cells[0], results.cells[0]};
    results.cells[1].workload = "batch";
    for (CellResult& cell : results.cells) {
      cell.identity = {{"threads", 1}};
      cell.metrics["tokens_per_second"].value = cell.workload == "batch" ? 3 * rate : rate;
    }
    history_reporter(folder.path())->end(results);
  }
  Json runs() const { return read_json(json)["runs"]; }
  std::vector<Line> lines() const { return nonblank_lines(read_text(csv)); }
};

}  // namespace

TEST_CASE_METHOD(History, "each cell that is ok is recorded once") {
  add("one");
  add("one");
  REQUIRE(runs().size() == 2);
  const Json id = runs()[1]["id"];
  CHECK(runs()[1] == Json{{"run_name", "single/flash"},
                          {"timestamp", 1700000000},
                          {"optimized", true},
                          {"prompt_length", 5},
                          {"generated_length", 20},
                          {"total_time", 0.08},
                          {"tokens_per_second", 250},
                          {"time_per_token", 4},
                          {"memory_used_mb", 4},
                          {"gpu_utilization", nullptr},
                          {"device", "cpu"},
                          {"model", "tiny"},
                          {"dtype", "float32"},
                          {"backend", "flash"},
                          {"id", id},
                          {"device_name", "Test CPU"},
                          {"study", "llm"},
                          {"identity", nullptr}});
  CHECK(lines().at(2).text ==
        "single/flash,1700000000,true,5,20,0.08,250.0,4.0,4.0,,cpu,tiny,float32,flash," +
            id.get<std::string>() + ",Test CPU,llm,");
  add("two");
  CHECK(runs().size() == 4);
  CHECK(lines().size() == 5);
  for (const char* chart : {"optimization_comparison.png", "performance_over_time.png"}) {
    CHECK(fs::exists(folder.path() / chart) == can_draw_png());
  }
}

TEST_CASE_METHOD(History, "a study with no tokens has nulls") {
  history_reporter(folder.path())->end(sample_sweep(1));
  CHECK(runs()[0]["total_time"] == 0.002);
  for (const char* key :
       {"optimized", "generated_length", "time_per_token", "memory_used_mb", "model"}) {
    CHECK(runs()[0].at(key).is_null());
  }
}

TEST_CASE_METHOD(History, "another tool's JSON is extended with all that it holds") {
  write_file(
      json,
      R"({"owner": "NaN", "runs": [{"run_name": "old", "optimized": false, "gpu_utilization": NaN, "a, b": [1]}]})");
  add("one");
  add("two");
  CHECK(read_json(json)["owner"] == "NaN");
  CHECK(runs()[0]["a, b"] == Json::array({1}));
  CHECK(runs().size() == 5);
  REQUIRE(lines().size() == 6);
  CHECK(lines()[0].text.starts_with("run_name,optimized,gpu_utilization,\"a, b\",timestamp,"));
  CHECK(lines()[1].text.starts_with("old,false,,[1],,"));
}

TEST_CASE_METHOD(History, "an edited CSV is left untouched, with a fresh export beside it") {
  add("one");
  const std::string ours = read_bytes(csv);
  const std::string edited = GENERATE_COPY(
      as<std::string>(), ours + "my note\n", "My runs\n" + ours, "\xEF\xBB\xBF" + ours,
      std::string(ours).replace(ours.find("0.08"), 4, "0.09"), "run_name\n", "\"not closed",
      "caf\xE9", read_bytes("data/inputs/history_excel/inference_metrics.csv"));
  write_file(csv, edited);
  add("two");
  add("three");
  CHECK(read_bytes(csv) == edited);
  const fs::path fresh = folder.path() / "inference_metrics-2.csv";
  CHECK(read_bytes(fresh).starts_with(ours));
  CHECK(occurrences(read_bytes(fresh), "\n") == 7);

  write_file(fresh, edited);
  add("four");
  CHECK(read_bytes(fresh) == edited);
  CHECK(occurrences(read_bytes(folder.path() / "inference_metrics-3.csv"), "\n") == 9);
}

TEST_CASE_METHOD(History, "someone else's file under a chart's name is left untouched") {
  if (GENERATE(false, true)) {
    add("earlier");
  }
  const std::string extension = GENERATE(".svg", ".png");
  const fs::path theirs = folder.path() / ("performance_over_time" + extension);
  write_file(theirs, "my plot");
  add("one");
  add("two");
  CHECK(read_bytes(theirs) == "my plot");
  CHECK(fs::exists(folder.path() / "performance_over_time-2.svg") ==
        (can_draw_png() || extension == ".svg"));
  CHECK_FALSE(fs::exists(folder.path() / "performance_over_time-3.svg"));
  CHECK_FALSE(fs::exists(folder.path() / "optimization_comparison-2.svg"));
}

TEST_CASE_METHOD(History, "each workload and identity has a line, which a rebuild continues") {
  add_work(1000, {{"seed", 0}, {"code.module", "first"}, {"check", false}}, 800);
  add_work(2000, {{"seed", 0}, {"code.module", "second"}, {"check", true}}, 1000);
  add_work(3000, {{"seed", 1}, {"code.module", "second"}, {"check", true}}, 100);
  CHECK(runs()[0]["identity"] == runs()[2]["identity"]);
  CHECK(runs()[0]["identity"] != runs()[4]["identity"]);
  const HistoryCharts charts = history_charts(runs());
  CHECK_THAT(to_svg(charts.comparison), ContainsSubstring(">900.0<") &&
                                            ContainsSubstring(">100.0<") &&
                                            ContainsSubstring(">300.0<"));
  std::multiset<std::size_t> points;
  for (const Shape& shape : charts.trend.shapes) {
    if (const auto* dots = std::get_if<Dots>(&shape)) {
      points.insert(dots->centres.size());
    }
  }
  CHECK(points == std::multiset<std::size_t>{1, 1, 2, 2});
}

TEST_CASE("records with no identity are kept apart by workload and length") {
  const auto record = [](const char* name, int length, int rate) {
    return Json{{"run_name", name},
                {"backend", "native"},
                {"prompt_length", length},
                {"generated_length", 4},
                {"tokens_per_second", rate}};
  };
  const Json runs = {record("single/native", 8, 900), record("single/native", 512, 100),
                     record("batch/native", 8, 700)};
  CHECK_THAT(to_svg(history_charts(runs).comparison),
             ContainsSubstring(">900.0<") && ContainsSubstring(">100.0<") &&
                 ContainsSubstring(">700.0<") && ContainsSubstring("native, 512 + 4 tokens"));
}

TEST_CASE("of too many lines, the latest are drawn") {
  Json runs = Json::array();
  for (int length = 20; length > 0; --length) {
    runs.push_back({{"prompt_length", length}, {"generated_length", 4}});
  }
  CHECK_THAT(to_svg(history_charts(runs).comparison),
             ContainsSubstring("the latest 12 of 20") && ContainsSubstring(", 12 + 4") &&
                 ContainsSubstring(", 1 + 4") && !ContainsSubstring(", 13 + 4"));
}

TEST_CASE_METHOD(History, "a record with no tokens is kept, and left out of the means") {
  fs::copy("data/inputs/history_zero_tokens", folder.path());
  const HistoryCharts charts = history_charts(runs());
  CHECK_THAT(to_svg(charts.comparison),
             ContainsSubstring(">100.0<") && ContainsSubstring(">10.00<") &&
                 ContainsSubstring("without the 1 that generated no tokens"));
  CHECK(occurrences(to_svg(charts.trend), "<circle") == 2);
  add("one");
  CHECK(runs().size() == 5);
  CHECK(runs()[1]["generated_length"] == 0);
}

TEST_CASE_METHOD(History, "damaged JSON is named and left as it is") {
  const std::string damaged = GENERATE(R"({"runs": [{"run_)", "[]", R"({"runs": [1]})",
                                       R"({"runs": {}})", R"({"format": 2, "runs": []})");
  write_file(json, damaged);
  CHECK_THROWS_WITH(add("one"),
                    ContainsSubstring(json.string()) && ContainsSubstring("left as it is"));
  CHECK(read_bytes(json) == damaged);
  CHECK_FALSE(fs::exists(csv));
}

TEST_CASE_METHOD(History, "runs that add at once lose nothing") {
  std::vector<std::future<void>> writers(6);
  for (std::size_t i = 0; i < writers.size(); ++i) {
    writers[i] = std::async(std::launch::async, [this, i] { add(std::to_string(i)); });
  }
  for (auto& writer : writers) {
    writer.get();
  }
  CHECK(runs().size() == 12);
  CHECK(lines().size() == 13);
}

TEST_CASE("runs of different models or devices are not averaged together") {
  const char* key = GENERATE("model", "device", "device_name", "dtype");
  const Json runs =
      Json::array({{{key, "x"}, {"tokens_per_second", 100}, {"timestamp", 1}},
                   {{key, "x"}, {"tokens_per_second", 200}, {"timestamp", 2}},
                   {{key, "y"}, {"tokens_per_second", 900}, {"timestamp", "yesterday"}}});
  const HistoryCharts charts = history_charts(runs);
  CHECK_THAT(to_svg(charts.comparison),
             ContainsSubstring(">150.0<") && ContainsSubstring(">900.0<"));
  CHECK(occurrences(to_svg(charts.trend), "<circle") == 2);
}

TEST_CASE_METHOD(History, "a history of 100,000 rows is extended, and its trend stays small",
                 "[large]") {
  std::string text = R"({"runs": [{})";
  for (int i = 1; i < 100000; ++i) {
    text += fmt::format(
        R"(,{{"run_name": "r", "timestamp": {0}, "tokens_per_second": 5, "id": "{0}"}})", i);
  }
  write_file(json, text + "]}");
  add("one");
  add("two");
  CHECK(occurrences(read_bytes(csv), "\n") == 100005);
  CHECK(fs::file_size(folder.path() / "performance_over_time.svg") < 100000);
}

TEST_CASE_METHOD(History, "a format-1 history opens") {
  fs::copy("data/format-1/inference_metrics.json", json);
  fs::copy("data/format-1/inference_metrics.csv", csv);
  const Json before = runs();
  add("one");
  CHECK(runs()[0] == before.at(0));
  CHECK(runs().size() == before.size() + 2);
  CHECK(read_text(csv).starts_with(read_text("data/format-1/inference_metrics.csv")));
  CHECK(lines().size() == before.size() + 3);
}
