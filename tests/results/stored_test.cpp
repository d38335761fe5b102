#include "torchlap/results/stored.hpp"

#include "core/files.hpp"
#include "support/catch.hpp"
#include "support/sample_results.hpp"

using namespace torchlap;
using namespace torchlap::detail;
using namespace torchlap::testing;

namespace {

struct StoredRuns {
  TemporaryFolder folder;
  fs::path before = folder.path() / "old.json";
  fs::path after = folder.path() / "new.json";
};

}  // namespace

TEST_CASE_METHOD(StoredRuns,
                 "stored runs give an unpaired estimate, and what differs around them") {
  Results results = sample_study();
  write_results(results, before);
  results.cells[0] = timed_cell("single", "native", 0.2);
  results.cells[1].backend = "renamed";
  results.environment.set("device_name", "Other CPU").set("run_id", "second");
  write_results(results, after);

  const Results compared = compare_stored(before, after);
  const Comparison& native = compared.comparison("single/native", "new");
  CHECK(native.speedup == Approx(0.5));
  CHECK_FALSE(native.paired);
  CHECK(native.verdict == Verdict::unresolved);
  CHECK(compared.cell("single/flash", "new").reason == "it is not in the new file");
  CHECK(compared.cell("single/renamed", "old").status == Status::skipped);
  CHECK(compared.warnings ==
        std::vector<std::string>{
            "the environments differ in device_name: old 'Test CPU', new 'Other CPU'"});
}

TEST_CASE_METHOD(StoredRuns,
                 "Google Benchmark's repetitions, aggregates, units and errors are read") {
  write_file(before, R"({"context": {"num_cpus": 2}, "benchmarks": [
    {"name": "a", "run_name": "a", "real_time": 1000, "time_unit": "us"},
    {"name": "a", "run_name": "a", "real_time": 3000, "time_unit": "us"},
    {"name": "a_cv", "run_name": "a", "aggregate_name": "cv", "real_time": 0.5, "counter": NaN},
    {"name": "a_BigO", "run_name": "c", "aggregate_name": "BigO", "big_o": "N"},
    {"name": "b", "real_time": 5}]})");
  write_file(after, R"({"context": {"num_cpus": 2}, "benchmarks": [
    {"name": "a_mean", "run_name": "a", "aggregate_name": "mean", "real_time": 9, "time_unit": "ms"},
    {"name": "a_median", "run_name": "a", "aggregate_name": "median", "real_time": 1, "time_unit": "ms"},
    {"name": "b", "error_occurred": true, "error_message": "no memory", "real_time": 0}]})");
  const Results compared = compare_stored(before, after);
  CHECK(compared.cells.size() == 4);
  CHECK(compared.comparison("a", "new").speedup == Approx(2));
  CHECK(compared.cell("b", "new").status == Status::failed);
  CHECK(compared.cell("b", "new").reason == "no memory");
}

TEST_CASE_METHOD(StoredRuns, "files that cannot be compared are refused") {
  const auto [text, expected] = GENERATE(table<std::string, std::string>(
      {{"[]", "neither"},
       {R"({"benchmarks": [{"name": "a", "real_time": 1}]})", "no benchmark in common"},
       {R"({"benchmarks": [{"name": "a"}]})", "benchmarks[0]"},
       {R"({"benchmarks": [{"name": "a", "real_time": 1, "time_unit": "h"}]})",
        "1 h is not a time"}}));
  write_results(sample_study(), before);
  write_file(after, text);
  CHECK_THROWS_WITH(compare_stored(before, after),
                    ContainsSubstring(after.string()) && ContainsSubstring(expected));
}

TEST_CASE("a format-1 results.json opens, and its analysis can be repeated") {
  const Results stored = read_results("data/format-1/results.json");
  CHECK(stored.cells.size() == 3);
  CHECK(stored.cells[2].status == Status::skipped);
  Results again = stored;
  analyse(again);
  CHECK(again.comparisons.at(0).speedup == Approx(stored.comparisons.at(0).speedup));
  CHECK(again.comparisons.at(0).verdict == Verdict::faster);
}
