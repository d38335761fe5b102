#include "results/identity.hpp"

#include "core/files.hpp"
#include "core/json.hpp"
#include "results/slowdown.hpp"
#include "support/catch.hpp"
#include "support/sample_results.hpp"
#include "support/warnings.hpp"
#include "torchlap/results/golden.hpp"
#include "torchlap/results/stored.hpp"

namespace torchlap::detail {
namespace {

/// One workload on which "b" is twice as fast as "a".
Results identified_run(const std::string& workload, const std::string& shard = "") {
  Results results{
      .study = "llm",
      .complete = true,
      .environment = {{"device_name", "Test CPU"}},
      .cells = {testing::timed_cell(workload, "a", 0.2), testing::timed_cell(workload, "b", 0.1)},
      .identity = {{"seed", "0"}, {"workloads", "4"}, {"code.unet", "digest 1"}}};
  for (CellResult& cell : results.cells) {
    cell.identity = {{"dtype", "fp32"}, {"check", true}, {"param.rows", "4"}};
    cell.metrics = {{"tokens", {20}}, {"tokens_per_second", {100, "1/s"}}};
  }
  if (!shard.empty()) {
    results.environment.set("shard", shard);
  }
  analyse(results);
  return results;
}

TEST_CASE("shards that are merged in steps are complete only when all are there") {
  const Results two = merge({merge({identified_run("w", "0/3")}), identified_run("x", "1/3")});
  CHECK_FALSE(two.complete);
  CHECK(two.warnings == std::vector<std::string>{"the shard 2/3 is missing"});
  const Results all = merge({identified_run("y", "2/3"), two});
  CHECK(all.exit_status() == 0);
  CHECK(all.warnings.empty());

  const Results half = identified_run("w", "0/2");
  CHECK(merge({half, identified_run("x", "1/4"), identified_run("y", "3/4")}).complete);
  CHECK_FALSE(merge({half, identified_run("x", "1/3")}).complete);

  Results other_workloads = identified_run("z");
  other_workloads.identity.set("workloads", "1");
  CHECK_FALSE(merge({half, other_workloads}).complete);

  Results of_unknown_shards = identified_run("z");
  of_unknown_shards.complete = false;
  CHECK_FALSE(merge({of_unknown_shards, identified_run("x", "1/3")}).complete);
}

TEST_CASE("a merge names what differs, and notes a part that has no identity") {
  const std::string key = GENERATE("seed", "workloads", "code.unet", "max_new_tokens");
  Results second = identified_run("x", "1/2");
  second.identity.set(key, "other");
  CHECK_THROWS_WITH(merge({identified_run("w", "0/2"), second}),
                    ContainsSubstring(key + " is ") && ContainsSubstring("'other' in part 2"));
  second.identity = {};
  const Results merged = merge({identified_run("w", "0/2"), second});
  CHECK(merged.complete);
  CHECK(testing::mentions(merged.warnings, "no identity"));
}

TEST_CASE("only shards must have the same prompts") {
  const auto with_prompts = [](const std::string& workload, const std::string& shard) {
    Results results = identified_run(workload, shard);
    results.identity.set("prompts", workload);
    return results;
  };
  CHECK(merge({with_prompts("w", ""), with_prompts("x", "")}).complete);
  CHECK_THROWS_WITH(merge({with_prompts("w", "0/2"), with_prompts("x", "1/2")}),
                    ContainsSubstring("prompts is 'w'"));
}

TEST_CASE("the golden gate holds the work fixed, and not the code under test") {
  const TemporaryFolder folder;
  const fs::path file = folder.path() / "golden.json";
  Results results = identified_run("w");
  update_golden(results, file);
  results.identity.set("code.unet", "digest 2").set("workloads", "5").set("libtorch", "9");
  CHECK(check_golden(results, file).passed());
  CHECK(check_golden(results, file).notes.empty());

  results.cells[0].identity.set("check", false).set("param.rows", "1");
  CHECK(check_golden(results, file).failures() ==
        std::vector<std::string>{
            "a on w: identity: the golden is of other work: check is 'true' in the golden and "
            "'false' in this run; param.rows is '4' in the golden and '1' in this run"});
  CHECK(testing::mentions(check_golden(results, file).notes, "outputs were not checked"));

  Json document = read_json(file);
  document["devices"]["Test CPU"][0]["identity"]["param.rows"] = nullptr;
  write_file(file, dump_json(document));
  update_golden(results, file);
  results.cells[0].identity.set("check", true).set("param.rows", "9");
  CHECK(check_golden(results, file).passed());

  results.identity = {};
  CHECK(check_golden(results, file).passed());
  CHECK(testing::mentions(check_golden(results, file).notes, "no identity"));
}

TEST_CASE("a gate on stored runs needs the same work, and runs with no errors") {
  const TemporaryFolder folder;
  const fs::path before = folder.path() / "old.json";
  const fs::path after = folder.path() / "new.json";
  Results results = identified_run("w");
  write_results(results, before);
  results.identity.set("seed", "1");
  write_results(results, after);
  CHECK(testing::mentions(compare_stored(before, after).warnings, "seed is '0' in old"));
  CHECK_THROWS_WITH(compare_stored(before, after, {true}), ContainsSubstring("seed is '0' in old"));

  const auto failures = [&] {
    write_results(results, after);
    return gate_slowdown(compare_stored(before, after, {true, {"seed"}}),
                         {.allow_unresolved = true});
  };
  CHECK(failures().empty());
  results.errors = {"disk full"};
  CHECK(failures() == std::vector<std::string>{"the new run had an error: disk full"});
  results.errors.clear();
  results.cells[0].metrics["tokens"].value = 2;
  CHECK(testing::mentions(failures(), "tokens is 20 in old and 2 in new"));
}

TEST_CASE("unequal work gets a verdict only if a backend asked for it") {
  Results results = identified_run("w");
  const auto verdict = [&] {
    analyse(results);
    return results.comparisons.at(0).verdict;
  };
  results.cells[1].metrics["tokens"].value = 10;
  CHECK(verdict() == Verdict::unresolved);
  results.cells[1].identity.set("backend.length", "10");
  CHECK(verdict() == Verdict::faster);
  CHECK(testing::mentions(results.comparisons[0].warnings, "tokens is 20 in a and 10 in b"));
  results.cells[0].identity.set("work.tokens", 20.0);
  results.cells[1].identity.set("work.tokens", 10.0);
  CHECK(verdict() == Verdict::unresolved);
}

}  // namespace
}  // namespace torchlap::detail
