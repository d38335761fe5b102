// Records the real requests of serving threads, while another thread reads the results.
#include <ATen/ATen.h>

#include <thread>
#include <torchlap/timing/recorder.hpp>
#include <torchlap/torchlap.hpp>
#include <vector>

namespace {

constexpr int kThreads = 3;
constexpr int kRequestsEach = 200;

void serve(torchlap::Recorder& recorder, const at::Tensor& weight) {
  for (int i = 0; i < kRequestsEach; ++i) {
    const int tokens = i % 4 == 0 ? 32 : 4;
    auto request = recorder.start(tokens > 4 ? "long" : "short");
    request.lap().count("tokens", tokens);
    const auto stage = request.lap().stage("forward");
    at::mm(at::ones({tokens, 32}, weight.options()), weight);
  }
}

}  // namespace

int main() {
  const at::Device device = torchlap::parse_device("auto");
  const at::Tensor weight = at::randn({32, 32}).to(device);
  torchlap::Recorder recorder("server", {.device = device, .max_samples = 256});
  {
    std::vector<std::jthread> threads(kThreads);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] { serve(recorder, weight); });
    }
    while (recorder.results().cells.size() < 2) {
      std::this_thread::yield();
    }
  }
  torchlap::synchronize(device);
  const torchlap::Results results = recorder.results();
  torchlap::console_reporter()->end(results);
  return results.cell("long", "default").metric("requests") == kThreads * kRequestsEach / 4 ? 0 : 1;
}
