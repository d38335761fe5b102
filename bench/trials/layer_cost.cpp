// What torchlap::layer adds to a call when nothing watches.
#include <ATen/ATen.h>
#include <benchmark/benchmark.h>

#include "torchlap/calls/layer.hpp"

namespace {

template <bool AsLayer>
void call(benchmark::State& state) {
  const at::Tensor x = at::ones({4});
  const auto rank = [](const at::Tensor& tensor) { return tensor.dim(); };
  for ([[maybe_unused]] auto turn : state) {
    benchmark::DoNotOptimize(AsLayer ? torchlap::layer("rank", rank, x) : rank(x));
  }
}

}  // namespace

BENCHMARK(call<false>)->Name("plain");
BENCHMARK(call<true>)->Name("layer");
BENCHMARK_MAIN();
