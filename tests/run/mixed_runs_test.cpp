#include <ATen/ATen.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>
#include <thread>

#include "support/catch.hpp"
#include "support/warnings.hpp"
#include "timing/marks.hpp"
#include "torchlap/attention/sdpa.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap {
namespace {

TEST_CASE("a mixed run gives half of an unmodified model's calls to each kernel") {
  const auto shape =
      GENERATE(std::vector<std::int64_t>{2, 2, 5, 8}, std::vector<std::int64_t>{2, 5, 8});
  const std::string baseline = GENERATE("native", "default");
  const at::Tensor x = at::randn(shape);
  const at::Tensor usual = at::scaled_dot_product_attention(x, x, x);
  const Backend negating{.name = "negating",
                         .attention = attention::sdpa_kernel("negating", [](const auto&... given) {
                           return -at::scaled_dot_product_attention(given...);
                         })};
  // Of each run that used both kernels: which calls were the baseline's, bit for bit.
  std::vector<std::vector<bool>> mixed;
  const Results results =
      Study("hooked", {.check = false, .rounds = 2, .console = false, .pairing = Pairing::calls})
          .pipeline([&](const Workload&) {
            std::vector<bool> by_baseline(8);
            for (auto&& call : by_baseline) {
              call = at::scaled_dot_product_attention(x, x, x).equal(usual);
            }
            if (const auto count = std::ranges::count(by_baseline, true); count % 8 != 0) {
              CHECK(count == 4);
              mixed.push_back(by_baseline);
            }
          })
          .define(negating)
          .backends({baseline, "negating"})
          .run();
  CAPTURE(results.cells[1].warnings);
  REQUIRE(results.cells[1].paired_calls);
  CHECK(results.cells[1].paired_calls->crossovers == 2);
  CHECK(results.cells[1].samples_s.size() == 2);
  REQUIRE(mixed.size() >= 4);
  mixed.back().flip();
  CHECK(mixed.back() == mixed[mixed.size() - 2]);
}

/// Plans once, and makes as many calls as the function says for its backend's name.
class PlanningPipeline : public Pipeline {
 public:
  std::function<int(const std::string&)> calls_for = [](const std::string&) { return 4; };

  std::unique_ptr<Trial> bind(const Cell& cell) override {
    struct Calls : Trial {
      Outputs run(Lap& /*lap*/) override {
        for (int call = 0; call < count; ++call) {
          attend(x, x, x);
        }
        return {};
      }
      at::Tensor x = at::ones({1, 1, 4, 8});
      attention::Attend attend = attention::plan({.dtype = at::kFloat,
                                                  .batch = 1,
                                                  .heads = 1,
                                                  .kv_heads = 1,
                                                  .q_length = 4,
                                                  .kv_length = 4,
                                                  .head_dim = 8});
      int count = 0;
    };
    auto trial = std::make_unique<Calls>();
    trial->count = calls_for(cell.backend.name);
    return trial;
  }
};

StudyOptions by_calls() {
  return {.check = false, .rounds = 3, .console = false, .pairing = Pairing::calls};
}

TEST_CASE("a plan that the pipeline keeps is made once for all mixed runs") {
  int plans = 0;
  const attention::Kernel counted{"counted", [&](const attention::Problem& problem) {
                                    ++plans;
                                    return attention::plan(*attention::find_kernel("math"),
                                                           problem);
                                  }};
  const Results results = Study("kept", by_calls())
                              .pipeline(std::make_shared<PlanningPipeline>())
                              .define({.name = "counted", .attention = counted})
                              .backends({"native", "counted"})
                              .run();
  REQUIRE(results.cells[1].paired_calls);
  CHECK(plans == 2);  // its own cell's, and the baseline's
}

TEST_CASE("a pipeline that goes by its backend's name is not paired by calls") {
  const auto pipeline = std::make_shared<PlanningPipeline>();
  pipeline->calls_for = [](const std::string& name) { return name == "native" ? 4 : 2; };
  const Results results = Study("named", by_calls())
                              .pipeline(pipeline)
                              .define({.name = "fused"})
                              .backends({"native", "fused", "math"})
                              .run();
  CHECK(testing::mentions(results.cells[1].warnings, "in more than its attention kernel"));
  CHECK(testing::mentions(results.cells[2].warnings, "another number of attention calls"));
}

TEST_CASE("a kernel has the workload's parameters in a mixed run") {
  const at::Tensor x = at::randn({1, 2, 5, 8});
  std::set<std::int64_t> tiles;
  const attention::Kernel tiled{"tiled", [&](const attention::Problem& problem) {
                                  tiles.insert(problem.params.get("tile", 0));
                                  return attention::plan(*attention::find_kernel("math"), problem);
                                }};
  const Results results = Study("tiles", by_calls())
                              .pipeline([&](const Workload&) {
                                return at::scaled_dot_product_attention(x, x, x) +
                                       at::scaled_dot_product_attention(x, x, x);
                              })
                              .define({.name = "tiled", .attention = tiled})
                              .backends({"default", "tiled"})
                              .workload("w", {}, {{"tile", std::int64_t{16}}})
                              .run();
  REQUIRE(results.cells[1].paired_calls);
  CHECK(tiles == std::set<std::int64_t>{16});
}

TEST_CASE("a cell names the kernel that ran") {
  const at::Tensor x = at::randn({1, 2, 5, 8});
  const Results results =
      Study("names", {.rounds = 1, .console = false})
          .pipeline([&](const Workload&) { return at::scaled_dot_product_attention(x, x, x); })
          .backends({"native", "eager", "default"})
          .run();
  CHECK(results.cells[0].kernel == "flash");
  CHECK(results.cells[1].kernel == "math");
  CHECK(results.cells[2].kernel.empty());
}

/// Keeps this thread on one core, beside a process that never stops.
class SharedCore {
 public:
  SharedCore() {
    ::sched_getaffinity(0, sizeof cores_, &cores_);
    cpu_set_t one{};
    CPU_SET(::sched_getcpu(), &one);
    ::sched_setaffinity(0, sizeof one, &one);
    const pid_t parent = ::getpid();
    other_ = ::fork();
    if (other_ == 0) {
      while (::getppid() == parent) {
      }
      ::_exit(0);
    }
    REQUIRE(other_ > 0);
  }
  SharedCore(const SharedCore&) = delete;
  SharedCore& operator=(const SharedCore&) = delete;
  ~SharedCore() {
    ::kill(other_, SIGKILL);
    ::waitpid(other_, nullptr, 0);
    ::sched_setaffinity(0, sizeof cores_, &cores_);
  }

 private:
  cpu_set_t cores_{};
  pid_t other_;
};

TEST_CASE("marks on the CPU count the pipeline's sleep, and not another process's turn") {
  detail::Marks marks(detail::current_stream(at::kCPU));
  marks.restart();
  marks.add();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  marks.add();
  CHECK(marks.seconds_after(0) >= 0.02);

  const SharedCore shared;
  marks.restart();
  marks.add();
  double counted = 0;
  for (std::size_t mark = 0; mark < 50; ++mark) {
    detail::ops_for(at::kCPU).spin_host(Seconds(0.01));
    marks.add();
    counted += marks.seconds_after(mark);
  }
  CHECK(counted > 0);
  CHECK(counted < marks.wall_seconds() - 0.001);
}

}  // namespace
}  // namespace torchlap
