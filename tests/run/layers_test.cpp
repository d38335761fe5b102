#include "calls/layers.hpp"

#include <ATen/ATen.h>

#include "checks/layer_check.hpp"
#include "support/catch.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap {
namespace {

/// Six blocks of a product and an activation, of which the one at `faulty` is 1% too large.
at::Tensor blocks(const at::Tensor& x, const at::Tensor& weight, int faulty) {
  const auto model = [&](at::Tensor hidden) {
    for (int i = 0; i < 6; ++i) {
      const auto activate = [&](at::Tensor h) { return h.tanh_().mul_(i == faulty ? 1.01 : 1.0); };
      const auto block = [&](const at::Tensor& h) {
        return h + layer("act", activate, layer("linear", at::matmul, h, weight));
      };
      hidden = layer(std::to_string(i), block, std::as_const(hidden));
    }
    return hidden;
  };
  return layer("model", model, x);
}

TEST_CASE("the first layer at fault is named by its path") {
  const at::Tensor x = at::randn({4, 32});
  const at::Tensor weight = at::randn({32, 32}) / 6;
  Study study("layers", {.rounds = 1, .console = false});
  study.pipeline(
      [&](const Workload& work) { return blocks(x, weight, work.params.get("faulty", -1)); });
  const Results results = study.backends({"default", "faulty=4", "autocast=bf16"}).run();
  CHECK(results.cells[1].status == Status::wrong);
  CHECK(
      results.cells[1].reason.starts_with("the layer model.4.act gives a relative error of 0.01"));
  CHECK(results.cells[2].status == Status::ok);
  CHECK(results.cells[2].coarser);
  CHECK(results.cells[2].layers.size() == 19);
}

TEST_CASE("a record keeps to its memory, and what it kept finds faults but no false ones") {
  const at::Tensor x = at::randn({64, 32});
  const at::Tensor weight = at::randn({32, 32}) / 6;
  constexpr std::int64_t kRoom = 200'000;
  const detail::LayerRecord record =
      detail::record_layers([&] { blocks(x, weight, -1); }, 0, kRoom);
  std::int64_t bytes = 0;
  for (const auto& [key, call] : record.calls) {
    for (const auto* values : {&call.inputs, &call.outputs}) {
      for (const auto& value : *values) {
        bytes += static_cast<std::int64_t>(value.tensor.nbytes());
      }
    }
  }
  CHECK(bytes <= kRoom);
  CHECK(bytes > kRoom * 3 / 4);
  const auto findings = [&](int faulty, at::ScalarType dtype) {
    const auto run = [&](const auto& around) {
      around([&] { blocks(x.to(dtype), weight.to(dtype), faulty); });
      return Outputs();
    };
    return detail::check_layers(record, run);
  };
  const detail::LayerFindings honest = findings(-1, at::kBFloat16);
  CHECK(honest.fault == std::nullopt);
  CHECK_THAT(honest.coverage, ContainsSubstring("some layers"));
  for (int faulty = 0; faulty < 6; ++faulty) {
    CHECK(findings(faulty, at::kFloat).fault);
  }
}

TEST_CASE("a layer that works in place, or throws, behaves as it does unwatched") {
  const at::Tensor right = at::ones({32});
  const auto add_one = [](const at::Tensor& x) { x.add_(1); };
  const auto run_on = [&](const at::Tensor& buffer) {
    layer("model", [&] {
      layer("add", add_one, buffer);
      CHECK_THROWS_AS(layer("fails", []() -> at::Tensor { throw Error("no"); }), Error);
    });
  };
  const detail::LayerRecord record = detail::record_layers([&] { run_on(right.clone()); }, 0);
  const at::Tensor buffer = right + 1e-6;
  detail::check_layers(record, [&](const auto& around) {
    around([&] { run_on(buffer); });
    return Outputs();
  });
  CHECK(buffer.equal(right + 1));
  CHECK(detail::layer_watcher() == nullptr);
}

TEST_CASE("an override that does nothing is unused, unless the pipeline vouches for it") {
  const bool vouches = GENERATE(false, true);
  const at::Tensor x = at::randn({4, 32});
  Study study("idle", {.rounds = 1, .console = false});
  study.pipeline([&](const Workload&, Lap& lap) {
    if (vouches) {
      lap.backend_took_effect();
    }
    return x.sin();
  });
  const Override idle = [](const OverrideContext&) { return nullptr; };
  study.backends({"default"}).backend({.name = "idle", .overrides = {idle}});
  CHECK(study.run().cells[1].status == (vouches ? Status::ok : Status::unused));
}

}  // namespace
}  // namespace torchlap
