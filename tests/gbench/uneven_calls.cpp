// Benchmarks whose wall time or typical call is far from their mean timed call.
#include <ATen/ATen.h>
#include <benchmark/benchmark.h>

#include <chrono>
#include <thread>
#include <torchlap/gbench/gbench.hpp>
#include <torchlap/torchlap.hpp>

namespace {

using namespace std::chrono_literals;

struct SlowReset : torchlap::Pipeline {
  struct Run : torchlap::Trial {
    void reset() override { std::this_thread::sleep_for(2ms); }
    torchlap::Outputs run(torchlap::Lap& /*lap*/) override { return {{"y", x + x}}; }
    at::Tensor x = at::ones({16});
  };
  std::unique_ptr<torchlap::Trial> bind(const torchlap::Cell& /*cell*/) override {
    return std::make_unique<Run>();
  }
};

/// Two backends on a GPU, of which the second has the given parameters.
void register_pair(const char* name, bool remove_launch_gaps, const char* second) {
  const at::Tensor x = at::ones({16}, at::kCUDA);
  torchlap::Study study(name, {.device = at::kCUDA, .remove_launch_gaps = remove_launch_gaps});
  study.backends({"default", second}).pipeline([x](const torchlap::Workload& workload) {
    x.mul_(1);
    if (workload.params.get("waits", false)) {
      torchlap::synchronize(x.device());
    }
  });
  torchlap::gbench::register_study(study);
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  torchlap::Study study("slow_reset");
  study.pipeline(std::make_shared<SlowReset>()).backends({"default"}).workload("w", {"a"});
  torchlap::gbench::register_study(study);

  torchlap::gbench::register_callable("stalls", [calls = 0](torchlap::Lap& lap) mutable {
    lap.count("tokens", 64);
    const auto stage = lap.stage("wait");
    lap.count("steps", 2);
    std::this_thread::sleep_for(++calls % 5 == 0 ? 20ms : 2ms);
    return at::ones({1});
  });
  if (torchlap::parse_device("auto").is_cuda()) {
    register_pair("gaps_not_asked", false, "waits=off");
    register_pair("gaps_removed", true, "waits=off");
    register_pair("gaps_one_waits", true, "waits=on");
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
