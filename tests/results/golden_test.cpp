#include "torchlap/results/golden.hpp"

#include "core/files.hpp"
#include "core/json.hpp"
#include "support/catch.hpp"
#include "support/sample_results.hpp"
#include "torchlap/catch2/golden.hpp"

using namespace torchlap;
using namespace torchlap::detail;
using namespace torchlap::testing;

namespace {

/// A run that succeeded, and a file of its own values.
struct Gate {
  Gate() {
    results.cells.pop_back();
    update_golden(results, file);
  }

  void scale_times(double factor) {
    for (double& seconds : results.cells[0].samples_s) {
      seconds *= factor;
    }
  }
  void edit(const char* key, const Json& value) const {
    Json document = read_json(file);
    document["devices"]["Test CPU"][0][key] = value;
    write_file(file, dump_json(document));
  }
  std::vector<std::string> failures() const { return check_golden(results, file).failures(); }

  TemporaryFolder folder;
  fs::path file = folder.path() / "golden.json";
  Results results = sample_study();
};

}  // namespace

TEST_CASE_METHOD(Gate, "results meet their own goldens, and better ones do too") {
  REQUIRE_THAT(results, MeetsGolden(file));
  CHECK_THAT(results, MeetsGolden(file, {.tolerance = 1}));
  CHECK(check_golden(results, file).checks.size() == 8);
  scale_times(0.5);
  results.cells[0].metrics["dispatch_count"].value -= 1;
  CHECK_THAT(results, MeetsGolden(file));
}

TEST_CASE_METHOD(Gate, "every check that fails is reported") {
  scale_times(1.11);
  for (const char* metric : {"dispatch_count", "weight_bytes", "peak_memory_bytes"}) {
    results.cells[1].metrics[metric].value += 1;
  }
  CHECK(
      failures() ==
      std::vector<std::string>{
          "native on single: median_time: 111.0 ms is over the limit of 110.0 ms (golden 100.0 ms)",
          "flash on single: dispatch_count: 301 is over the limit of 300 by 1",
          "flash on single: weight_bytes: 3145729 is over the limit of 3145728 by 1",
          "flash on single: peak_memory_bytes: 1048577 is over the limit of 1048576 by 1"});
  const MeetsGolden matcher(file);
  CHECK_FALSE(matcher.match(results));
  CHECK_THAT(matcher.describe(), ContainsSubstring("301 is over"));
}

TEST_CASE_METHOD(Gate, "an entry's tolerance comes before the default") {
  scale_times(1.09);
  CHECK(failures().empty());
  edit("time_tolerance", 1.05);
  CHECK_FALSE(check_golden(results, file, {.tolerance = 2}).passed());
}

TEST_CASE_METHOD(Gate, "the mean sees a tail that the median does not") {
  const bool mean = GENERATE(false, true);
  update_golden(results, file, {.mean = mean});
  results.cells[0].samples_s[1] = 1;
  CHECK(check_golden(results, file).passed() == !mean);
}

TEST_CASE_METHOD(Gate, "goldens with no time hold the counts alone, through later updates") {
  update_golden(results, file, {.no_time = true});
  update_golden(results, file);
  for (double& sample : results.cells[0].samples_s) {
    sample *= 10;
  }
  results.cells[0].metrics.at("median_time").value *= 10;
  CHECK(check_golden(results, file).passed());
  results.environment.set("timestamp", 86400);
  const std::vector<std::string> notes = check_golden(results, file).notes;
  CHECK(std::ranges::count(notes, "Time is not checked where \"time_ms\" is null.") == 1);
  CHECK(std::ranges::count(notes, "The results are from 1970-01-02 00:00:00 UTC.") == 1);
  ++results.cells[0].metrics.at("dispatch_count").value;
  CHECK(check_golden(results, file).failures().size() == 1);
}

TEST_CASE_METHOD(Gate, "the gate never passes by checking nothing") {
  std::string expected;
  SECTION("a golden with no cell") {
    results.cells.erase(results.cells.begin());
    expected = "no such cell";
  }
  SECTION("a golden whose cell was skipped") {
    results.cells[0].status = Status::skipped;
    expected = "its status is skipped";
  }
  SECTION("a metric that is gone") {
    results.cells[0].metrics.erase("dispatch_count");
    expected = "not measured";
  }
  SECTION("a crash with no golden") {
    results.cells[2].status = Status::crashed;
    expected = "its status is crashed";
  }
  SECTION("another device") {
    results.environment.set("device_name", "H100");
    expected = "no goldens for the device 'H100', only for 'Test CPU'";
  }
  SECTION("entries with no values") {
    write_file(
        file,
        R"({"format": 1, "devices": {"Test CPU": [{"workload": "single", "backend": "flash"}]}})");
    expected = "no goldens for the device";
  }
  SECTION("a run that stopped early") {
    results.complete = false;
    expected = "not complete";
  }
  CHECK_FALSE(check_golden(results, file).passed());
  CHECK_THAT(failures().at(0), ContainsSubstring(expected));
}

TEST_CASE_METHOD(Gate, "an update keeps other devices, other entries and what people wrote") {
  edit("time_tolerance", 1.5);
  edit("note", "shared runner");
  edit("peak_memory_bytes", nullptr);
  Results other = results;
  other.environment.set("device_name", "H100");
  update_golden(other, file);
  Json expected = read_json(file);
  expected["devices"]["Test CPU"][0]["time_ms"] = 200;
  scale_times(2);
  results.cells.resize(1);
  update_golden(results, file);
  CHECK(read_json(file) == expected);
  CHECK(expected["devices"].size() == 2);
  CHECK(expected["devices"]["Test CPU"][0].at("peak_memory_bytes").is_null());
}

TEST_CASE_METHOD(Gate, "a run that failed does not become the golden") {
  const std::string before = read_bytes(file);
  CHECK_THROWS_WITH(update_golden(sample_study(), file), ContainsSubstring("it drops the mask"));
  CHECK(read_bytes(file) == before);
}

TEST_CASE_METHOD(Gate, "a bad golden file is refused with the place and cause") {
  std::string expected;
  SECTION("misspelt") {
    edit("time_tolerence", 2);
    expected = R"(device "Test CPU", entry 1: unknown key "time_tolerence")";
  }
  SECTION("a share for a multiplier") {
    edit("time_tolerance", 0.1);
    expected = "at least 1";
  }
  SECTION("text for a number") {
    edit("time_ms", "12");
    expected = "must be a number";
  }
  SECTION("an entry twice") {
    edit("backend", "flash");
    expected = "appears twice";
  }
  SECTION("a device twice") {
    write_file(file, R"({"format": 1, "devices": {"a": [], "a": []}})");
    expected = R"("a" appears twice)";
  }
  SECTION("newer") {
    write_file(file, R"({"format": 2})");
    expected = "format 2";
  }
  const std::string before = read_bytes(file);
  CHECK_THROWS_WITH(check_golden(results, file),
                    ContainsSubstring(file.string()) && ContainsSubstring(expected));
  CHECK_THROWS_AS(update_golden(results, file), InputError);
  CHECK(read_bytes(file) == before);
}

TEST_CASE_METHOD(Gate, "a format-1 golden file opens") {
  const GoldenReport report = check_golden(results, "data/format-1/golden.json");
  CHECK(report.checks.size() == 6);
  CHECK(report.failures() ==
        std::vector<std::string>{"flash on single: code_bytes: no result: it was not measured"});
}
