#include "core/files.hpp"
#include "support/catch.hpp"
#include "support/sample_results.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/results/golden.hpp"

namespace torchlap::detail {
namespace {

/// One cell that is just at the limits of data/inputs/iree_style_golden.json.
struct IreeGate {
  IreeGate() {
    results.cells = {testing::timed_cell("forward", "default", 0.005)};
    results.cells[0].metrics = {{"dispatch_count", {12}}, {"code_bytes", {9000}}};
    fs::copy("data/inputs/iree_style_golden.json", file);
  }

  TemporaryFolder folder;
  fs::path file = folder.path() / "golden.json";
  Results results = testing::sample_study();
};

TEST_CASE_METHOD(IreeGate, "a golden file in IREE's form holds a cell to its three limits") {
  CHECK(check_golden(results, file).passed());
  results.cells[0].samples_s[0] = 0.025;
  results.cells[0].metrics = {{"dispatch_count", {13}}, {"code_bytes", {9001}}};
  const std::vector<std::string> failures = check_golden(results, file).failures();
  REQUIRE(failures.size() == 3);
  CHECK_THAT(failures[0], ContainsSubstring("mean_time") && ContainsSubstring("limit of 5.5"));
  CHECK_THAT(failures[1], ContainsSubstring("dispatch_count: 13 is over the limit of 12"));
  CHECK_THAT(failures[2], ContainsSubstring("code_bytes: 9001 is over the limit of 9000"));
}

TEST_CASE_METHOD(IreeGate, "IREE's limits are those under the device's key, or the one given") {
  write_file(file, R"({"golden_time": {"cuda": 1, "a10": 2, "a100": 3, "mi300": 4},
                       "golden_time_tolerance_multiplier": {"a100": 2}})");
  const auto limit = [&](const std::string& key) {
    return check_golden(results, file, {.device_key = key}).checks.at(0).limit.value();
  };
  CHECK_THROWS_WITH(limit(""), ContainsSubstring("--device-key from: a10, a100, cuda, mi300"));
  CHECK_THROWS_WITH(limit("mi250"), ContainsSubstring("no goldens under 'mi250'"));
  CHECK(limit("mi300") == Approx(0.0044));
  results.environment.set("device", "cuda:0").set("device_name", "NVIDIA A100-SXM4-80GB");
  CHECK(limit("") == Approx(0.006));
  results.environment.set("device_name", "NVIDIA L4");
  CHECK(limit("") == Approx(0.0011));
}

TEST_CASE_METHOD(IreeGate, "a file in IREE's form never passes by checking less than it holds") {
  const auto [text, cause] = GENERATE(table<std::string, std::string>({
      {R"({"golden_size": {"cpu": 9000}, "golden_dispach": {"cpu": 1}})", "\"golden_dispach\""},
      {R"({"golden_size": {"cpu": 1, "cpu": 9000}})", "appears twice"},
      {R"({"golden_size": {"cpu": "9000"}})", "must be a number"},
      {R"({"golden_size": 9000})", "a number for each device"},
  }));
  write_file(file, text);
  CHECK_THROWS_WITH(check_golden(results, file), ContainsSubstring(cause));
  write_file(file, R"({"golden_size": {"cpu": null}})");
  CHECK_FALSE(check_golden(results, file).passed());
}

TEST_CASE_METHOD(IreeGate, "a file in IREE's form is for one cell, and is not updated") {
  const std::string before = read_bytes(file);
  CHECK_THROWS_WITH(update_golden(results, file), ContainsSubstring("IREE's form"));
  CHECK(read_bytes(file) == before);
  CHECK_THROWS_WITH(check_golden(testing::sample_study(), file), ContainsSubstring("3 cells"));
}

TEST_CASE_METHOD(IreeGate, "a device key names the goldens in our own form too") {
  const fs::path own = folder.path() / "own.json";
  update_golden(results, own, {.device_key = "runner"});
  CHECK(check_golden(results, own, {.device_key = "runner"}).passed());
  CHECK_FALSE(check_golden(results, own).passed());
}

}  // namespace
}  // namespace torchlap::detail
