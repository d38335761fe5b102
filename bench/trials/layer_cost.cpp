// What torchlap::layer adds to a call when nothing watches, and what a swap adds to an operator.
#include <ATen/ATen.h>
#include <benchmark/benchmark.h>

#include "torchlap/torchlap.hpp"

namespace {

template <bool AsLayer>
void call(benchmark::State& state) {
  const at::Tensor x = at::ones({4});
  const auto rank = [](const at::Tensor& tensor) { return tensor.dim(); };
  for ([[maybe_unused]] auto turn : state) {
    benchmark::DoNotOptimize(AsLayer ? torchlap::layer("rank", rank, x) : rank(x));
  }
}

/// The swap only calls the original.
void swapped_operator(benchmark::State& state) {
  constexpr int kCalls = 1000;
  const at::Tensor x = at::ones({4});
  torchlap::Study study("swap", {.budget = torchlap::Seconds(2),
                                 .threads = 1,
                                 .check = false,
                                 .console = false,
                                 .pairing = torchlap::Pairing::runs});
  study.define(torchlap::swap_operator("aten::neg", at::neg, "swap")).backends({"default", "swap"});
  study.pipeline([&](const torchlap::Workload&) {
    for (int i = 0; i < kCalls; ++i) {
      benchmark::DoNotOptimize(x.neg());
    }
  });
  for ([[maybe_unused]] auto turn : state) {
    const torchlap::Results results = study.run();
    const auto seconds = [&](int cell) {
      return results.cells.at(cell).metric("median_time").value();
    };
    state.SetIterationTime((seconds(1) - seconds(0)) / kCalls);
  }
}

}  // namespace

BENCHMARK(swapped_operator)->Iterations(1)->UseManualTime();
BENCHMARK(call<false>)->Name("plain");
BENCHMARK(call<true>)->Name("layer");
BENCHMARK_MAIN();
