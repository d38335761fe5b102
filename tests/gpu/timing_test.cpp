#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "gpu/gpu.hpp"
#include "torchlap/timing/recorder.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

TEST_CASE("every timer waits for the GPU, on the study's stream", "[gpu]") {
  const at::Device device = last_gpu();
  const c10::Stream stream = c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(device);
  const double seconds = GENERATE(20e-6, 0.02);
  Study study("gpu", {.device = device,
                      .stream = stream,
                      .timer = GENERATE(host_timer, event_timer, graph_timer),
                      .rounds = 3,
                      .console = false});
  study.pipeline([&](const Workload&) {
    detail::ops_for(device).spin(detail::current_stream(device), Seconds(seconds));
  });
  const CellResult cell = study.run().cells.at(0);
  CAPTURE(cell.reason);
  REQUIRE(cell.status == Status::ok);
  CHECK(cell.metric("min_time").value() >= 0.9 * seconds);
}

TEST_CASE("a held stream lets go by itself when the host waits", "[gpu]") {
  const at::Device device = last_gpu();
  const auto hold = detail::ops_for(device).hold(detail::current_stream(device), Seconds(0.01));
  synchronize(device);
  CHECK(hold->timed_out());
}

TEST_CASE("a slow launcher is held, and a call that waits for a stream of its own is not",
          "[gpu]") {
  const at::Device device = real_gpu();
  detail::DeviceOps& ops = detail::ops_for(device);
  const c10::Stream own = c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(device);
  const bool escapes = GENERATE(false, true);
  Study study("gpu", {.device = device, .rounds = 3, .console = false, .remove_launch_gaps = true});
  study.pipeline([&](const Workload&) {
    if (escapes) {
      ops.spin(own, Seconds(1e-4));
      own.synchronize();
    } else {
      ops.spin_host(Seconds(6e-5));
    }
    ops.spin(detail::current_stream(device), Seconds(4e-6));
  });
  CHECK(study.run().cells.at(0).notes.at("launch_gaps") == (escapes ? "kept" : "removed"));
}

TEST_CASE("a replayed graph does not seem to need no memory", "[gpu]") {
  const at::Device device = last_gpu();
  const at::Tensor input = at::ones({1 << 20}, at::TensorOptions(device));
  const auto graph = capture_graph(device, [&] { input.sin().cos_(); });
  Study study("gpu", {.device = device, .rounds = 1, .console = false});
  const CellResult cell =
      study.pipeline([&](const Workload&) { graph->replay(); }).run().cells.at(0);
  CHECK_FALSE(cell.metric("peak_memory_bytes"));
  CHECK_THAT(cell.notes.at("peak_memory_bytes"), ContainsSubstring("recorded graphs"));
}

TEST_CASE("a graph that is gone does not count, though its pool holds memory", "[gpu]") {
  const at::Device device = last_gpu();
  const at::Tensor input = at::ones({64, 64}, at::TensorOptions(device));
  at::Tensor kept_in_pool;
  auto graph = capture_graph(device, [&] { kept_in_pool = input.sin(); });
  CHECK(detail::ops_for(device).holds_graphs(device));
  graph.reset();
  CHECK_FALSE(detail::ops_for(device).holds_graphs(device));
}

TEST_CASE("a GPU cell has stages, launches, memory and a cold cache", "[gpu]") {
  const at::Device device = last_gpu();
  const at::Tensor input = at::ones({1 << 20}, at::TensorOptions(device));
  Study study("gpu", {.device = device,
                      .cache = Cache::cold,
                      .rounds = 3,
                      .console = false,
                      .count_launches = true});
  study.pipeline([&](const Workload&, Lap& lap) {
    const auto stage = lap.stage("twice");
    return input.sin().cos_();
  });
  const CellResult cell = study.run().cells.at(0);
  CAPTURE(cell.reason, cell.warnings);
  CHECK(cell.stages.at(0).seconds > 0);
  if (kernels_compute()) {  // the profiler sees only a real driver
    CHECK(cell.metric("dispatch_count") == 2);
  }
  CHECK(cell.metric("peak_memory_bytes").value() >= 4 << 20);
}

TEST_CASE("a call that waits cannot be captured, and the device works on", "[gpu]") {
  const at::Device device = last_gpu();
  const at::Tensor input = at::ones({4}, at::TensorOptions(device));
  CHECK_THROWS_AS(capture_graph(device, [&] { input.sum().item<float>(); }), Unsupported);
  CHECK(input.sum().item<float>() == (kernels_compute() ? 4 : 0));
  CHECK_NOTHROW(at::randn({4}, input.options()));
}

TEST_CASE("a graph keeps what was uploaded while it was recorded", "[gpu]") {
  const at::Device device = last_gpu();
  const at::Tensor output = at::zeros({3}, at::TensorOptions(device).dtype(at::kLong));
  const auto graph = capture_graph(
      device, [&] { output.copy_(detail::ops_for(device).upload(at::arange(1, 4), device)); });
  const at::Tensor same_size = at::arange(7, 10).to(device);
  graph->replay();
  CHECK(output.cpu().equal(at::arange(1, 4)));
}

TEST_CASE("the recorder collects a request once the GPU has finished it", "[gpu]") {
  const at::Device device = last_gpu();
  Recorder recorder("gpu", {.device = device});
  {
    const auto request = recorder.start("spin");
    detail::ops_for(device).spin(detail::current_stream(device), Seconds(0.01));
  }
  synchronize(device);
  CHECK(recorder.results().cells.at(0).samples_s.at(0) >= 0.009);
}

}  // namespace
}  // namespace torchlap::testing
