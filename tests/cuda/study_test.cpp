#include <ATen/ATen.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "cuda/counts.hpp"
#include "run/local_runner.hpp"
#include "timing/device_ops.hpp"
#include "timing/math_mode.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

/// More than all that other tests leave behind.
constexpr std::int64_t kHugeBytes = std::int64_t{16} << 30U;

at::Tensor huge_block() { return at::empty({kHugeBytes}, at::device(at::kCUDA).dtype(at::kByte)); }

std::int64_t reserved_huge_blocks() {
  return allocator::getDeviceStats(0).reserved_bytes[0].current / kHugeBytes;
}

TEST_CASE("after a failed capture, generators draw and the allocator frees") {
  at::Generator own = detail::ops_for(at::kCUDA).make_generator({at::kCUDA, 0});
  const at::Tensor input = at::ones({4}, at::kCUDA);
  const GraphCapturer capture = graph_capturer(at::kCUDA, {own});
  CHECK_THROWS_AS(capture([&] {
                    huge_block();
                    synchronize(at::kCUDA);
                  }),
                  Unsupported);
  CHECK_NOTHROW(input.normal_());
  CHECK_NOTHROW(input.normal_(0, 1, own));
  huge_block();
  allocator::emptyCache();
  CHECK(reserved_huge_blocks() == 0);
  CHECK_NOTHROW(capture([&] { input.normal_(0, 1, own); })->replay());
}

TEST_CASE("a capturer's graphs share one pool, made after the cache was emptied") {
  huge_block();
  const GraphCapturer capture = graph_capturer(at::kCUDA);
  std::vector<std::unique_ptr<Graph>> graphs(8);
  std::ranges::generate(graphs, [&] { return capture([] { huge_block().zero_(); }); });
  CHECK(reserved_huge_blocks() == 1);
}

TEST_CASE("a capture in inference mode leaves the generator fit for one outside it") {
  const at::Tensor values = at::ones({4}, at::kCUDA);
  std::unique_ptr<Graph> first;
  {
    const c10::InferenceMode inference;
    first = capture_graph(at::kCUDA, [&] { values.normal_(); });
  }
  CHECK_NOTHROW(capture_graph(at::kCUDA, [&] { values.normal_(); })->replay());
}

TEST_CASE("under the graph timer, every replay draws from the study's seed") {
  const at::Tensor values = at::ones({4}, at::kCUDA);
  std::optional<at::Generator> seen;
  const CellResult cell = Study("draws", {.device = at::kCUDA,
                                          .seed = 7,
                                          .timer = graph_timer,
                                          .check = false,
                                          .rounds = 2,
                                          .console = false})
                              .pipeline([&](const Workload&, Lap& lap) {
                                if (seen && !detail::ops_for(at::kCUDA).is_capturing()) {
                                  CHECK(seen->get_offset() <= 4);  // one draw since it was seeded
                                }
                                seen = lap.generator();
                                values.normal_(0, 1, seen);
                              })
                              .run()
                              .cells.at(0);
  CAPTURE(cell.reason);
  CHECK(cell.status == Status::ok);
  CHECK(seen->current_seed() == 7);
}

TEST_CASE("the profiler runs only in a worker, or on request") {
  const auto profiles = [](bool asked, const std::function<void(std::int64_t)>& heartbeat) {
    Study study("profiled", {.device = at::kCUDA, .count_launches = asked});
    return detail::LocalRunner(study.pipeline([](const Workload&) {}).parts(), heartbeat)
        .load()
        .profiles;
  };
  CHECK_FALSE(profiles(false, {}));
  CHECK(profiles(true, {}));
  CHECK(profiles(false, [](std::int64_t) {}));
}

TEST_CASE("TF32 and cuDNN's benchmark mode are recorded, and a backend may set them") {
  const Params before = detail::math_mode();
  const Results results =
      Study("modes", {.device = at::kCUDA, .budget = Seconds(0), .console = false})
          .pipeline([](const Workload&, Lap& lap) {
            const at::Context& context = at::globalContext();
            lap.note("mode", fmt::format("{:d}{:d}{:d}", context.allowTF32CuBLAS(),
                                         context.allowTF32CuDNN(), context.benchmarkCuDNN()));
            at::ones({1}, at::kCUDA);  // only work on the device takes time here
          })
          .backends({"default", "tf32=on", "tf32=off+cudnn_benchmark=on"})
          .run();
  CHECK(results.cells[0].notes.at("mode") == "010");
  CHECK(results.cells[1].notes.at("mode") == "110");
  CHECK(results.cells[2].notes.at("mode") == "001");
  CHECK(results.exit_status() == 0);
  CHECK(results.environment.get<bool>("tf32_convolution"));
  CHECK_FALSE(results.environment.get<bool>("tf32_matmul"));
  CHECK_FALSE(results.identity.get<bool>("tf32_matmul"));
  CHECK(results.cells[1].identity.get<bool>("tf32_matmul"));
  CHECK(results.cells[2].identity.get<bool>("cudnn_benchmark"));
  CHECK(detail::math_mode() == before);
}

}  // namespace
}  // namespace torchlap::testing
