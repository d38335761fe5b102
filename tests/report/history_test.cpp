#include "torchlap/report/history.hpp"

#include <future>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "core/text_form.hpp"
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
                          {"study", "llm"}});
  CHECK(lines().at(2).text ==
        "single/flash,1700000000,true,5,20,0.08,250.0,4.0,4.0,,cpu,tiny,float32,flash," +
            id.get<std::string>() + ",Test CPU,llm");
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

TEST_CASE_METHOD(History, "another tool's files are extended with all that they hold") {
  write_file(
      json,
      R"({"owner": "NaN", "runs": [{"run_name": "old", "optimized": false, "gpu_utilization": NaN, "extra": [1]}]})");
  write_file(csv, "\xEF\xBB\xBFRun_Name;comment\r\nold;\"a \"\"b\"\";\r\nc\"\r\n\r\nonly here");
  add("one");
  CHECK(read_json(json)["owner"] == "NaN");
  CHECK(runs()[0]["extra"] == Json::array({1}));
  CHECK(runs().size() == 3);
  const std::string text = read_text(csv);
  CHECK(text.starts_with("Run_Name;comment;timestamp;optimized;"));
  CHECK_THAT(
      text, ContainsSubstring("\nold;\"a \"\"b\"\";\nc\"" + std::string(16, ';') + "\nonly here;"));
  CHECK_THAT(text, ContainsSubstring("\nsingle/flash;;1700000000;true;"));
  add("one");
  CHECK(read_text(csv) == text);
}

TEST_CASE_METHOD(History, "a CSV that a spreadsheet saved stays in its own form") {
  fs::copy("data/inputs/history_excel", folder.path());
  add("one");
  const std::string bytes = read_bytes(csv);
  CHECK(bytes.starts_with("\xEF\xBB\xBFrun_name;timestamp;"));
  CHECK_THAT(bytes, ContainsSubstring("\r\nold;1700000000;true;8;2;0,25;8;125;1,5;;cpu;") &&
                        ContainsSubstring("\r\nsingle/flash;1700000000;true;5;20;0,08;250,0;4,0;"));
  CHECK(occurrences(bytes, "\r\n") == 4);
  CHECK(occurrences(bytes, "\n") == 4);
}

TEST_CASE_METHOD(History, "a line break or a quote inside a cell changes no row") {
  const std::string start = "run_name,\"my\nnote\"";
  write_file(csv, start + "\r\nold,\"a \"b\" c\"\r\n");
  add("one");
  const std::string bytes = read_bytes(csv);
  CHECK(bytes.starts_with(start));
  CHECK_THAT(bytes, ContainsSubstring("\r\nold,\"a \"b\" c\","));
  CHECK(occurrences(bytes, "\r\n") == 4);
}

TEST_CASE_METHOD(History, "a CSV keeps its title, its stated separator and its encoding") {
  const auto [start, row] = GENERATE(table<std::string, std::string>({
      {"sep=;\nrun_name;total_time", "\nsingle/flash;0,08;"},
      {"Runs, by date;\n;\nRun Name;Total Time", "\nsingle/flash;0,08;"},
      {"# Saved on Monday\nrun_name,total_time", "\nsingle/flash,\"0,08\","},
      {"run_name\ttotal_time", "\nsingle/flash\t0,08\t"},
  }));
  const TextForm form{.encoding = GENERATE("UTF-8", "UTF-16LE"), .byte_order_mark = true};
  const char separator = row.back();
  write_file(csv, encode_text(fmt::format("{}\nold{}\"0,25\"\n", start, separator), form));
  add("one");
  CHECK(read_bytes(csv).starts_with(encode_text(start, form)));
  CHECK(read_bytes(csv).starts_with(form.encoding == "UTF-8" ? "\xEF\xBB\xBF" : "\xFF\xFE"));
  CHECK_THAT(read_text(csv), ContainsSubstring(row));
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

TEST_CASE_METHOD(History, "a damaged CSV is named and left, and catches up once it is mended") {
  const std::string damaged = GENERATE("run_name,b\n\"x,1\n", "run_name,b\nx,1,2\n", "\nname,b\n");
  write_file(csv, damaged);
  CHECK_THROWS_WITH(add("one"), ContainsSubstring(csv.string() + ":2:"));
  CHECK(read_bytes(csv) == damaged);
  write_file(csv, "run_name,b\n");
  add("two");
  CHECK(lines().size() == 5);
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
