#include <ATen/ATen.h>
#include <torch/library.h>

#include "core/files.hpp"
#include "support/catch.hpp"
#include "torchlap/catch2/conforms.hpp"
#include "torchlap/models/diffusion.hpp"
#include "torchlap/models/llm.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap {
namespace {

at::Tensor scaled_silu(const at::Tensor& x, double scale) { return x * x.sigmoid() * scale; }

at::Tensor plain_linear(const at::Tensor& x, const at::Tensor& weight,
                        const std::optional<at::Tensor>& bias) {
  return bias ? x.matmul(weight.t()) + *bias : x.matmul(weight.t());
}

TORCH_LIBRARY(swap_test, library) {
  library.def("silu(Tensor x, float scale=1.) -> Tensor", scaled_silu);
}

Results run_blocks(const std::vector<Backend>& backends, const StudyOptions& options) {
  const at::Tensor x = at::randn({4, 32});
  const at::Tensor weight = at::randn({32, 32}) / 6;
  const auto block = [&](const at::Tensor& h) {
    return h + layer("act", at::silu, at::linear(h, weight));
  };
  Study study("swaps", options);
  study.pipeline([&](const Workload&) { return layer("1", block, layer("0", block, x)); });
  std::vector<std::string> names{"default"};
  for (const Backend& backend : backends) {
    study.define(backend);
    names.push_back(backend.name);
  }
  return study.backends(names).workload("one").run();
}

TEST_CASE("operators and layers are swapped for functions and for loaded operators") {
  const auto silu = [](const at::Tensor& x) { return scaled_silu(x, 1); };
  const Results results = run_blocks(
      {swap_operator("aten::silu", silu, "function"), swap_layer("1.act", silu, "one_layer"),
       parse_backend("aten::silu=swap_test::silu"), parse_backend("layer.act=swap_test::silu"),
       swap_operator("aten::silu", silu, "a") + swap_operator("aten::linear", plain_linear, "b")},
      {.rounds = 2, .console = false, .pairing = Pairing::calls});
  std::vector<double> calls;
  for (const CellResult& cell : std::span(results.cells).subspan(1)) {
    CAPTURE(cell.backend, cell.reason, cell.warnings);
    REQUIRE(cell.status == Status::ok);
    CHECK(cell.paired_calls);
    calls.push_back(cell.metric("swapped_calls").value());
  }
  CHECK(calls == std::vector<double>{2, 1, 2, 2, 4});
}

TEST_CASE("a wrong swap names its layer, and an idle one says why") {
  const auto declines = [](const at::Tensor& /*x*/) -> at::Tensor {
    throw Unsupported("too small");
  };
  const Results results = run_blocks({parse_backend("aten::silu=swap_test::silu+scale=1.01"),
                                      parse_backend("layer.1.act=swap_test::silu+scale=1.01"),
                                      parse_backend("layer.mlp=swap_test::silu"),
                                      swap_operator("aten::silu", declines, "declines")},
                                     {.rounds = 1, .console = false});
  CHECK_THAT(results.cells[1].reason, ContainsSubstring("the layer 0.act"));
  CHECK_THAT(results.cells[2].reason, ContainsSubstring("the layer 1.act"));
  CHECK_THAT(results.cells[3].reason, ContainsSubstring("no torchlap::layer of that name"));
  CHECK_THAT(results.cells[4].reason, ContainsSubstring("declined all 2: too small"));
  CHECK_THROWS_WITH(parse_backend("aten::linear=swap_test::silu"),
                    ContainsSubstring("cannot stand for aten::linear"));
}

TEST_CASE("a swap conforms on the calls that a run saved") {
  const detail::TemporaryFolder folder;
  const Backend right = swap_operator("aten::linear", plain_linear, "plain");
  const Results results = run_blocks(
      {right}, {.rounds = 1, .console = false, .call_folder = folder.path(), .save_call = 1});
  const Conforms on_that_call({.cases = {results.cells[1].notes.at("saved_call of plain")}});
  CHECK_THAT(right, on_that_call);
  const auto few_rows = [](const at::Tensor& x, const at::Tensor& weight) {
    return x.matmul(weight.t()).tril(48 - x.size(0) / 2);
  };
  CHECK_FALSE(on_that_call.match(swap_operator("aten::linear", few_rows, "few_rows")));
}

TEST_CASE("the built-in model's loss is measured with the swap in force") {
  Study study("lossy", {.rounds = 1, .console = false, .quality = "measure"});
  study.pipeline(models::llm_pipeline({.max_new_tokens = 16}))
      .backends({"default", "aten::silu=aten::relu"})
      .workload("one", {"a fox", "a harbour town at dawn"});
  CHECK(study.run().cells.at(1).metric("kl_divergence").value() > 0.001);
}

TEST_CASE("the built-in models' linear layers and norms can be swapped") {
  const auto norm = [](const at::Tensor& x, at::IntArrayRef /*sizes*/,
                       const std::optional<at::Tensor>& weight, std::optional<double> epsilon) {
    const at::Tensor unit = x * (x.square().mean(-1, true) + epsilon.value()).rsqrt();
    return weight ? unit * *weight : unit;
  };
  const bool is_llm = GENERATE(true, false);
  Study study("built_in", {.rounds = 1, .console = false});
  study
      .pipeline(is_llm ? models::llm_pipeline({.max_new_tokens = 3}) : models::diffusion_pipeline())
      .define(swap_operator("aten::linear", plain_linear, "linear"))
      .define(swap_operator("aten::rms_norm", norm, "norm"))
      .backends({"default", "linear", "norm"})
      .workload("one", {"a fox", "a harbour town at dawn"},
                is_llm ? Params() : Params{{"width", 64}, {"height", 64}, {"steps", 2}});
  const Results results = study.run();
  for (const CellResult& cell : std::span(results.cells).subspan(1)) {
    CAPTURE(cell.backend, cell.reason);
    REQUIRE(cell.status == Status::ok);
    CHECK(cell.metric("swapped_calls").value() >= 8);
  }
}

}  // namespace
}  // namespace torchlap
