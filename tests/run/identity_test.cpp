#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <sstream>

#include "support/catch.hpp"
#include "support/warnings.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

Study one_round() { return Study("test", {.threads = 1, .rounds = 1, .console = false}); }

/// Its input is made from the parameter `rows`, and its cache from the input.
struct SizedFromParams : Pipeline {
  struct Counting : Trial {
    Outputs run(Lap& lap) override {
      lap.record("cached", {static_cast<double>(cache.size(0))});
      return {};
    }
    at::Tensor cache;
  };

  std::unique_ptr<Trial> bind(const Cell& cell) override {
    const auto input = cell.shared<at::Tensor>([&] {
      ++inputs_made;
      return at::ones({cell.workload.params.get("rows", 4)});
    });
    cell.workload.params.get("fused", false);
    auto trial = std::make_unique<Counting>();
    trial->cache = *cell.shared<at::Tensor>([&] { return input->clone(); }, "cache");
    return trial;
  }

  int inputs_made = 0;
};

TEST_CASE("shared state is keyed on the parameters that its maker read, present or not") {
  const auto pipeline = std::make_shared<SizedFromParams>();
  const Results results =
      one_round().pipeline(pipeline).backends({"default", "rows=8", "fused=on", "rows=8"}).run();
  REQUIRE(results.exit_status() == 0);
  std::vector<double> cached(results.cells.size());
  std::ranges::transform(results.cells, cached.begin(),
                         [](const CellResult& cell) { return cell.metric("cached").value(); });
  CHECK(cached == std::vector<double>{4, 8, 4, 8});
  CHECK(pipeline->inputs_made == 2);
}

TEST_CASE("a study warns of gradients, and of a parameter that nothing read") {
  const bool gradients = GENERATE(true, false);
  const at::Tensor weight = at::ones({4}).requires_grad_(gradients);
  const Results results =
      one_round()
          .workload("w", {}, {{"scale", 2}, {"sacle", 3}})
          .pipeline([&](const Workload& w) { return weight * w.params.get<int>("scale"); })
          .run();
  CHECK(mentions(results.warnings, "require gradients") == gradients);
  CHECK(mentions(results.warnings, "'sacle' had no effect"));
  CHECK_FALSE(mentions(results.warnings, "'scale'"));
}

TEST_CASE("a model in half precision is labelled so, though it widens a step") {
  const at::ScalarType asked = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const at::Tensor x = at::ones({4}).to(at::kBFloat16);
  Study study = one_round();
  study.options().dtype = asked;
  study.pipeline([&](const Workload&) { return (x + x + x).to(at::kFloat); });
  CHECK(study.run().environment.get("dtype", "") == "bf16");
}

TEST_CASE("an input file that is not there is refused") {
  CHECK_THROWS_WITH(one_round().input_file("weights", "absent.bin"),
                    ContainsSubstring("'weights' is absent.bin"));
}

TEST_CASE("reports show the dtype and threads that each cell had, and mark an unchecked run") {
  const auto two_threads = [](const OverrideContext&) {
    at::set_num_threads(2);
    return std::shared_ptr<void>(nullptr, [](void* /*none*/) { at::set_num_threads(1); });
  };
  const at::Tensor single = at::ones({4});
  const at::Tensor half = single.to(at::kBFloat16);
  Study study = one_round();
  study.options().check = false;
  const Results results = study.backends({"default", "narrow=on"})
                              .backend({.name = "wide", .overrides = {two_threads}})
                              .pipeline([&](const Workload& w) {
                                return (w.params.get("narrow", false) ? half : single) * 2;
                              })
                              .run();
  CHECK(results.cells[1].identity.get("dtype", "") == "bf16");
  CHECK(results.cells[2].identity.get<int>("threads") == 2);

  std::ostringstream shown;
  console_reporter(shown, shown, false)->end(results);
  CHECK_THAT(shown.str(), ContainsSubstring("fp32 and bf16") &&
                              ContainsSubstring("1 and 2 threads, unchecked") &&
                              ContainsSubstring("What each cell ran with") &&
                              ContainsSubstring("Outputs were not checked"));
}

}  // namespace
}  // namespace torchlap::testing
