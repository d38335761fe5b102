// A Google Benchmark executable, with torchlap's timers and checks.
#include <ATen/ATen.h>
#include <benchmark/benchmark.h>

#include <torchlap/gbench/gbench.hpp>
#include <torchlap/torchlap.hpp>

namespace {

torchlap::Study make_study(const torchlap::Options& options) {
  const at::Tensor x = at::randn({1, 4, 256, 64}).to(options.device, *options.dtype);
  torchlap::Study study("attention", options);
  study.backends({"native", "math", "cudnn"})
      .workload("short", {}, {{"length", 32}})
      .workload("long", {}, {{"length", 256}})
      .pipeline([x](const torchlap::Workload& workload, torchlap::Lap& lap) {
        const at::Tensor part = x.narrow(2, 0, workload.params.get<int>("length"));
        lap.count("tokens", static_cast<double>(part.size(2)));
        return at::scaled_dot_product_attention(part, part, part);
      });
  return study;
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  torchlap::gbench::register_study(make_study);

  const at::Device device = torchlap::parse_device("auto");
  const at::Tensor matrix = at::randn({128, 128}).to(device);
  torchlap::gbench::register_callable("matmul", [matrix] { return at::mm(matrix, matrix); },
                                      {.device = device});

  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
