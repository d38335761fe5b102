#include "run/axes.hpp"

#include <ATen/ATen.h>

#include <new>
#include <set>

#include "support/catch.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

Study study_of_axes() { return Study("axes", {.threads = 1, .rounds = 1, .console = false}); }

TEST_CASE("each workload becomes one for each point, and keeps its name for the pipeline") {
  std::set<std::string> names;
  const Results results = study_of_axes()
                              .axis("rows", {1, 2})
                              .axis("kind", {"plain"})
                              .workload("a", {}, {{"rows", 9}})
                              .workload("b")
                              .pipeline([&](const Workload& workload, Lap& lap) {
                                names.insert(workload.name + " " + workload.params.get("kind", ""));
                                lap.count("rows", workload.params.get<double>("rows"));
                              })
                              .run();
  REQUIRE(results.exit_status() == 0);
  CHECK(results.cells.size() == 4);
  CHECK(names == std::set<std::string>{"a plain", "b plain"});
  const CellResult& cell = results.cell("a rows=2 kind=plain", "default");
  CHECK(cell.metric("rows").value_or(0) == 2);
  CHECK(cell.point.value().workload == "a");
  CHECK(cell.point.value().values.to_string() == "rows=2 kind=plain");
  CHECK(cell.identity.get("param.rows", "") == "2");
}

TEST_CASE("an axis that nothing reads times nothing") {
  const Results results = study_of_axes()
                              .axis("bacth", {1, 2})
                              .pipeline([](const Workload& workload) {
                                return at::ones({workload.params.get("batch", 1)});
                              })
                              .run();
  for (const CellResult& cell : results.cells) {
    CHECK(cell.status == Status::unused);
    CHECK_THAT(cell.reason, ContainsSubstring("nothing read the axis 'bacth'"));
  }
}

TEST_CASE("a built-in part can be an axis") {
  const at::Tensor x = at::ones({4});
  const Results results = study_of_axes()
                              .axis("threads", {1, 2})
                              .pipeline([&](const Workload&) { return x + x; })
                              .run();
  CHECK(results.exit_status() == 0);
  CHECK(results.cell("default threads=2", "default").identity.get("threads", "") == "2");
}

TEST_CASE("a point that runs out of memory is skipped, and any other fault still fails") {
  const Results results = study_of_axes()
                              .axis("size", {1, 2, 3, 4})
                              .pipeline([](const Workload& workload) {
                                const int size = workload.params.get<int>("size");
                                TORCH_CHECK_WITH(OutOfMemoryError, size != 1, "tried 80 GiB");
                                TORCH_CHECK(size != 3, "the shapes differ");
                                if (size == 2) {
                                  throw std::bad_alloc();
                                }
                              })
                              .run();
  CHECK(results.cells[0].status == Status::skipped);
  CHECK(results.cells[0].reason == "out of memory: tried 80 GiB");
  CHECK(results.cells[1].status == Status::skipped);
  CHECK(results.cells[2].status == Status::failed);
  CHECK(results.cells[3].status == Status::ok);
}

TEST_CASE("a bad axis is refused with its cause") {
  CHECK_THROWS_WITH(detail::parse_axis("batch"), ContainsSubstring("as in batch=1,2,4"));
  CHECK_THROWS_WITH(detail::parse_axis("=1"), ContainsSubstring("not the name"));
  CHECK_THROWS_WITH(detail::parse_axis("batch=1,,2"), ContainsSubstring("an empty value"));
  CHECK_THROWS_WITH(detail::parse_axis("batch=1, 2,1"), ContainsSubstring("'1' twice"));
  CHECK_THROWS_WITH(study_of_axes().axis("batch", {}), ContainsSubstring("no value"));
  Study study = study_of_axes();
  study.axis("batch", {1, 2}).backends({"batch=4"}).pipeline([](const Workload&) {});
  CHECK_THROWS_WITH(study.run(), ContainsSubstring("the backend 'batch=4' cannot set it"));
}

}  // namespace
}  // namespace torchlap::testing
