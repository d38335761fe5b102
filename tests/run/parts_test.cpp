#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "support/catch.hpp"
#include "support/warnings.hpp"
#include "tensors/autocast.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

Study study_of_parts(std::vector<std::string> backends) {
  Study study("parts", {.threads = 1, .rounds = 1, .console = false});
  study.backends(std::move(backends));
  return study;
}

at::Tensor waves(std::int64_t rows) { return at::arange(rows * 16.0).sin().view({rows, 16}); }

/// Draws its weights and its input, in the dtype of its `load`.
struct DrawnLayer : Pipeline {
  struct Layer : Trial {
    Outputs run(Lap& /*lap*/) override { return {{"y", at::linear(input, weight)}}; }
    at::Tensor input;
    at::Tensor weight;
  };

  void load(const LoadContext& context) override { weight = at::randn({16, 16}).to(context.dtype); }
  std::unique_ptr<Trial> bind(const Cell& cell) override {
    auto trial = std::make_unique<Layer>();
    trial->input =
        *cell.shared<at::Tensor>([&] { return at::randn({4, 16}).to(weight.scalar_type()); });
    trial->weight = weight;
    return trial;
  }

  at::Tensor weight;
};

struct CopyableLayer : DrawnLayer {
  std::shared_ptr<Pipeline> unloaded_copy() const override {
    return std::make_shared<CopyableLayer>();
  }
};

TEST_CASE("each part is in force in its own cell alone, and libtorch is left as it was") {
  const int threads = at::get_num_threads();
  const at::Tensor x = waves(4);
  std::set<std::string> seen;
  const Results results =
      study_of_parts({"default", "threads=2", "autocast=bf16", "inference_mode=on"})
          .pipeline([&](const Workload& workload) {
            const at::Tensor y = at::linear(x, x);
            seen.insert(fmt::format("{}: {} {} {}", workload.params.to_string(),
                                    at::get_num_threads(), dtype_name(y.scalar_type()),
                                    y.is_inference()));
            return y.to(at::kFloat);
          })
          .run();
  CHECK(results.exit_status() == 0);
  CHECK(seen == std::set<std::string>{": 1 fp32 false", "threads=2: 2 fp32 false",
                                      "autocast=bf16: 1 bf16 false",
                                      "inference_mode=on: 1 fp32 true"});
  CHECK(results.cells[1].identity.get("threads", "") == "2");
  CHECK(results.cells[2].identity.get("dtype", "") == "fp32 with bf16 autocast");
  // Its outputs are fp32, and further from the baseline's than fp32 allows.
  CHECK(results.cells[2].metric("error").value_or(0) > 5e-4);
  CHECK(at::get_num_threads() == threads);
  CHECK_FALSE(detail::autocast_is_on());
  CHECK_FALSE(c10::InferenceMode::is_enabled());
}

TEST_CASE("a tolerance bounds the rounding of a dtype that the backend chose") {
  const at::Tensor x = waves(4);
  const auto run = [&](std::vector<std::string> backends) {
    return study_of_parts(std::move(backends))
        .pipeline([&](const Workload&) { return at::linear(x, x); })
        .run();
  };
  const Results results =
      run({"default", "autocast=bf16+tolerance=0.0001", "autocast=bf16+tolerance=0.05"});
  CHECK(results.cells[1].status == Status::wrong);
  CHECK_THAT(results.cells[1].reason, ContainsSubstring("past the tolerance of 0.0001"));
  CHECK(results.cells[2].status == Status::ok);
  // Here the rounding is the baseline's.
  CHECK(run({"autocast=bf16", "autocast=fp16+tolerance=0.0001"}).cells[1].status == Status::ok);
}

TEST_CASE("a cell's dtype is not that of its autocast, though most results have it") {
  const at::Tensor x = waves(16);
  const Results results = study_of_parts({"autocast=bf16"})
                              .pipeline([&](const Workload&) { return at::linear(x, x); })
                              .run();
  CHECK(results.cells[0].identity.get("dtype", "") == "fp32 with bf16 autocast");
}

TEST_CASE("a part that the run did not have, or has anyway, is unused") {
  const at::Tensor x = waves(4);
  const Results results = study_of_parts({"default", "threads=2", "dtype=bf16", "autocast=bf16",
                                          "inference_mode=off", "inference_mode=on"})
                              .pipeline([&](const Workload&) {
                                at::set_num_threads(1);
                                const c10::InferenceMode inference;
                                return x + x;
                              })
                              .run();
  CHECK(results.cells[0].status == Status::ok);
  for (const CellResult& cell : std::span(results.cells).subspan(1)) {
    CHECK(cell.status == Status::unused);
    CHECK_THAT(cell.reason, ContainsSubstring(cell.backend + " took no effect"));
  }
}

TEST_CASE("a pipeline that reads a part's name gets it, and otherwise a bad value is named") {
  const at::Tensor x = waves(4);
  std::set<std::string> read;
  const Results results = study_of_parts({"default", "dtype=int4", "dtype=fp16", "threads=many"})
                              .workload("w", {}, {{"autocast", "bf16"}})
                              .pipeline([&](const Workload& workload) {
                                read.insert(workload.params.get("dtype", "none"));
                                return at::linear(x, x);
                              })
                              .run();
  CHECK(read == std::set<std::string>{"none", "int4", "fp16"});
  CHECK(results.cells[0].identity.get("dtype", "") == "fp32");  // a workload's own is no part
  CHECK(results.cells[1].status == Status::ok);
  CHECK(results.cells[2].status == Status::ok);
  CHECK(results.cells[3].status == Status::failed);
  CHECK(results.cells[3].reason == "threads is 'many', but must be from 1 to 4096");
}

TEST_CASE("another dtype runs on a second copy of the same weights, whichever is the baseline") {
  const bool by_itself = GENERATE(true, false);
  const bool narrow_first = GENERATE(true, false);
  std::vector<std::string> backends{"default", "dtype=bf16"};
  if (narrow_first) {
    std::ranges::reverse(backends);
  }
  Study study = study_of_parts(backends);
  if (by_itself) {
    study.pipeline(std::make_shared<CopyableLayer>());
  } else {
    study.pipeline(std::make_shared<DrawnLayer>()).pipeline_for_dtype([](at::ScalarType) {
      return std::make_shared<DrawnLayer>();
    });
  }
  const Results results = study.run();
  REQUIRE(results.exit_status() == 0);
  const CellResult& narrow = results.cell("default", "dtype=bf16");
  const CellResult& wide = results.cell("default", "default");
  CHECK(narrow.identity.get("dtype", "") == "bf16");
  CHECK(wide.identity.get("dtype", "") == "fp32");
  CHECK(mentions(narrow.warnings, "second copy of the weights"));
  CHECK_FALSE(mentions(wide.warnings, "second copy"));
  CHECK(results.cells[1].metric("error").value_or(0) > 5e-4);
}

/// A model that an override can break, as one that patches a module does.
struct ScaledLayer : Pipeline {
  struct Run : Trial {
    explicit Run(const ScaledLayer& own) : layer(own) {}
    Outputs run(Lap& /*lap*/) override { return {{"y", layer.forward()}}; }
    const ScaledLayer& layer;
  };

  explicit ScaledLayer(bool gives_copies = false) : copies(gives_copies) {}
  void load(const LoadContext& context) override { x = waves(4).to(context.dtype); }
  std::unique_ptr<Trial> bind(const Cell& /*cell*/) override {
    return std::make_unique<Run>(*this);
  }
  std::shared_ptr<Pipeline> unloaded_copy() const override {
    return copies ? std::make_shared<ScaledLayer>(true) : nullptr;
  }
  at::Tensor forward() const { return at::linear(x, x) * scale; }

  bool copies;
  at::Tensor x;
  double scale = 1;
};

Study study_of_layer(const std::shared_ptr<ScaledLayer>& layer, std::vector<std::string> backends) {
  const auto broken = [layer](const OverrideContext&) {
    layer->scale = 0;
    return std::shared_ptr<void>(nullptr, [layer](void*) { layer->scale = 1; });
  };
  const auto inference = [](const OverrideContext&) {
    return std::make_shared<c10::InferenceMode>();
  };
  const auto both = [=](const OverrideContext& context) {
    return std::make_shared<std::vector<std::shared_ptr<void>>>(
        std::vector<std::shared_ptr<void>>{broken(context), inference(context)});
  };
  Study study = study_of_parts(std::move(backends));
  study.pipeline(layer)
      .define({.name = "broken", .overrides = {broken}})
      .define({.name = "inference", .overrides = {inference}})
      .define({.name = "both", .overrides = {both}});
  return study;
}

/// As in "ok wrong".
std::string statuses_of(const Results& results) {
  std::string statuses;
  for (const CellResult& cell : results.cells) {
    statuses += fmt::format("{}{}", statuses.empty() ? "" : " ", to_string(cell.status));
  }
  return statuses;
}

TEST_CASE("an override that cannot reach the copy in another dtype is unused") {
  const bool by_itself = GENERATE(true, false);
  Study study = study_of_layer(std::make_shared<ScaledLayer>(by_itself),
                               {"default", "inference+dtype=bf16", "broken+dtype=bf16",
                                "inference+broken+dtype=bf16", "both+dtype=bf16"});
  if (!by_itself) {
    study.pipeline_for_dtype([](at::ScalarType) { return std::make_shared<ScaledLayer>(); });
  }
  CHECK(statuses_of(study.run()) == "ok ok unused unused unused");
}

TEST_CASE("a study that is made again brings its overrides to the copy") {
  const bool by_itself = GENERATE(true, false);
  const auto make = [=](at::ScalarType /*dtype*/) {
    return study_of_layer(std::make_shared<ScaledLayer>(by_itself),
                          {"default", "inference+dtype=bf16", "broken+dtype=bf16"});
  };
  CHECK(statuses_of(make(at::kFloat).study_for_dtype(make).run()) == "ok ok wrong");
}

TEST_CASE("a copy is held to the first study's check, whose reference no dtype has broken") {
  const auto make = [](at::ScalarType dtype) {
    // In bf16, the ones are lost in the sum.
    const auto model = [x = at::ones({4}).to(dtype)] { return (x + 1024) - 1024; };
    Study study = study_of_parts({"default", "dtype=bf16"});
    study.pipeline([model](const Workload&) { return Outputs{{"y", model()}}; })
        .check([model](const CheckContext& context) {
          return context.compare(context.outputs, {{"y", model()}}, context.dtype);
        });
    return study;
  };
  CHECK(statuses_of(make(at::kFloat).study_for_dtype(make).run()) == "ok wrong");
}

TEST_CASE("a coarse part loosens the check of its own cell alone, and excuses no real fault") {
  const at::Tensor x = waves(4);
  const Results results =
      study_of_parts({"dtype=bf16", "default", "factor=1.01", "autocast=bf16+factor=1.5"})
          .pipeline([&](const Workload& workload) {
            return at::linear(x, x) * workload.params.get("factor", 1.0);
          })
          .run();
  CHECK(results.cells[0].status == Status::unused);
  CHECK(results.cells[1].status == Status::ok);
  CHECK(results.cells[2].status == Status::wrong);
  CHECK(results.cells[3].status == Status::wrong);
}

TEST_CASE("a backend that differs in a part is paired by runs") {
  const at::Tensor x = waves(8).view({1, 1, 8, 16});
  Study study =
      study_of_parts({"native", "math+threads=2", "math+autocast=bf16", "math+inference_mode=on"});
  study.options().pairing = Pairing::calls;
  const Results results = study
                              .pipeline([&](const Workload&) {
                                return at::scaled_dot_product_attention(x, x, x) +
                                       at::scaled_dot_product_attention(x, x, x);
                              })
                              .run();
  REQUIRE(results.comparisons.size() == 3);
  CHECK(std::ranges::count(results.comparisons, Pairing::runs, &Comparison::pairing) == 3);
}

}  // namespace
}  // namespace torchlap::testing
