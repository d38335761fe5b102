// What one step of each model asks of the host. A new launch, wait or copy fails here.
#include "cuda/counts.hpp"
#include "torchlap/models/diffusion.hpp"
#include "torchlap/models/llm.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

/// Gives each sample a second, so that few are taken, and keeps the counts of the last.
class CountingTimer : public Timer {
 public:
  explicit CountingTimer(CudaStandInCounts& counts) : counts_(counts) {}

  Timing measure(const Body& body, std::int64_t calls) override {
    counts_ = counts_of([&] { body(); });
    synchronize(at::kCUDA);
    return {.elapsed = Seconds(calls)};
  }

 private:
  CudaStandInCounts& counts_;
};

CudaStandInCounts counts_of_run(const std::shared_ptr<Pipeline>& pipeline,
                                const std::string& backend, const Workload& workload) {
  CudaStandInCounts counts;
  const auto timer = [&](const TimerContext&) { return std::make_unique<CountingTimer>(counts); };
  const CellResult cell = Study("counted", {.device = at::kCUDA,
                                            .budget = Seconds(0),
                                            .timer = timer,
                                            .check = false,
                                            .console = false})
                              .pipeline(pipeline)
                              .backends({backend})
                              .workload(workload)
                              .run()
                              .cells.at(0);
  INFO(cell.reason);
  REQUIRE(cell.status == Status::ok);
  return counts;
}

/// What a run of three steps has beyond one of two. Neither may wait or copy from pageable memory.
CudaStandInCounts counts_of_step(const std::function<CudaStandInCounts(std::int64_t)>& run) {
  const CudaStandInCounts longer = run(3);
  CHECK(longer.waits == 0);
  CHECK(longer.pageable_uploads == 0);
  CHECK(longer.downloads == 0);
  return combined(longer, run(2), std::minus());
}

struct StepLimit {
  const char* backend;
  std::int64_t batch;
  /// Launches, replays and copies on the device.
  long long queued;
  long long uploads;
};

void require_within(const CudaStandInCounts& step, const StepLimit& limit) {
  CAPTURE(limit.backend, limit.batch);
  CHECK(step.launches + step.replays + step.device_copies <= limit.queued);
  CHECK(step.uploads <= limit.uploads);
}

TEST_CASE("a decode step at Qwen3-8B's shapes") {
  const StepLimit limit = GENERATE(values<StepLimit>({{"native", 1, 623, 0},
                                                      {"native+compile=on", 1, 116, 0},
                                                      {"native+compile=on", 4, 116, 1},
                                                      {"cudnn+compile=on", 4, 116, 1},
                                                      {"efficient+compile=on", 1, 116, 0},
                                                      {"efficient+compile=on", 4, 152, 1},
                                                      {"flash+compile=on", 1, 152, 0},
                                                      {"flash_varlen+compile=on", 4, 336, 4}}));
  const auto run = [&](std::int64_t tokens) {
    return counts_of_run(
        models::llm_pipeline({.checkpoint = {"cuda/qwen3_8b", true}, .max_new_tokens = tokens}),
        limit.backend, {.name = "prompts", .params = {{"batch", limit.batch}}});
  };
  const CudaStandInCounts step = counts_of_step(run);
  require_within(step, limit);
  if (const std::string_view name = limit.backend;
      name != "native" && !name.starts_with("flash_v")) {
    CHECK(step.launches + step.replays <= 120);
  }
}

TEST_CASE("a denoising step of the small Qwen-Image, which has 3 layers") {
  const StepLimit limit = GENERATE(values<StepLimit>({{"native", 1, 106, 0},
                                                      {"native", 2, 120, 0},
                                                      {"flash_varlen", 2, 126, 0},
                                                      {"efficient", 2, 111, 0}}));
  std::vector<std::string> prompts{"a fox", "a harbour town at dawn"};
  prompts.resize(limit.batch);
  const auto run = [&](std::int64_t steps) {
    return counts_of_run(models::diffusion_pipeline(), limit.backend,
                         {"images", prompts, {{"steps", steps}, {"width", 64}, {"height", 64}}});
  };
  require_within(counts_of_step(run), limit);
}

}  // namespace
}  // namespace torchlap::testing
