#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>
#include <thread>

#include "calls/timed_run.hpp"
#include "support/catch.hpp"
#include "support/warnings.hpp"
#include "timing/marks.hpp"
#include "torchlap/attention/sdpa.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap {
namespace {

TEST_CASE("each run whose calls are timed is all on one kernel") {
  const auto shape =
      GENERATE(std::vector<std::int64_t>{2, 2, 5, 8}, std::vector<std::int64_t>{2, 5, 8});
  const std::string baseline = GENERATE("native", "default");
  const at::Tensor x = at::randn(shape);
  const at::Tensor usual = at::scaled_dot_product_attention(x, x, x);
  const Backend negating{.name = "negating",
                         .attention = attention::sdpa_kernel("negating", [](const auto&... given) {
                           return -at::scaled_dot_product_attention(given...);
                         })};
  // Of each run: how many calls were the baseline's, bit for bit.
  std::set<int> counts;
  const Results results =
      Study("hooked", {.check = false, .rounds = 2, .console = false, .pairing = Pairing::calls})
          .pipeline([&](const Workload&) {
            int count = 0;
            for (int call = 0; call < 8; ++call) {
              count += at::scaled_dot_product_attention(x, x, x).equal(usual) ? 1 : 0;
            }
            counts.insert(count);
          })
          .define(negating)
          .backends({baseline, "negating"})
          .run();
  CAPTURE(results.cells[1].warnings);
  REQUIRE(results.cells[1].paired_calls);
  CHECK(results.cells[1].paired_calls->run_ratios.size() == 2);
  CHECK(results.cells[1].samples_s.size() == 2);
  CHECK(counts == std::set{0, 8});
}

TEST_CASE("a timeline has the outermost operators, and none inside a call") {
  const at::Tensor x = at::ones({4, 4});
  const auto run = [&] {
    RECORD_FUNCTION("a compiled region", c10::ArrayRef<const c10::IValue>());
    at::linear(x, x);
    const detail::TimedCall call("attention", "decode");
    const detail::TimedCall inner("attention", "prefill");
    at::linear(x, x);
  };
  const c10::Stream stream = detail::current_stream(at::kCPU);
  const detail::Timeline all = detail::time_run(stream, {"attention"}, {}, run);
  REQUIRE(all.steps.size() == 6);
  CHECK(all.steps[1] > 0);
  CHECK(all.steps == std::vector{detail::kCallEnd, all.steps[1], detail::kOperatorEnd,
                                 detail::kCallStart, detail::kCallEnd, detail::kCallEnd});
  CHECK(all.parts == std::vector<std::string>{"decode"});
  CHECK(all.seconds.size() == 6);

  const detail::Timeline some = detail::time_run(stream, {"attention"}, {0, 3, 99}, run);
  CHECK(some.steps == all.steps);
  CHECK(some.seconds.size() == 2);
}

TEST_CASE("a timed run that throws leaves no observer behind") {
  const auto fail = [] {
    const detail::TimedCall call("attention", "decode");
    throw Error("no");
  };
  CHECK_THROWS_AS(detail::time_run(detail::current_stream(at::kCPU), {"attention"}, {}, fail),
                  Error);
  CHECK_FALSE(at::hasThreadLocalCallbacks());
  CHECK(at::isRecordFunctionEnabled());
}

TEST_CASE("a kernel whose output the model must copy is paired by calls") {
  const at::Tensor x = at::randn({1, 4, 32, 32});
  const at::Tensor weight = at::randn({512, 512});
  const Backend strided{.name = "strided",
                        .attention = attention::sdpa_kernel("strided", [](const auto&... given) {
                          return at::scaled_dot_product_attention(given...).mT().contiguous().mT();
                        })};
  const Results results =
      Study("copied", {.check = false, .rounds = 2, .console = false, .pairing = Pairing::calls})
          .pipeline([&](const Workload&) {
            for (int layer = 0; layer < 4; ++layer) {
              at::scaled_dot_product_attention(x, x, x).contiguous();
              for (int product = 0; product < 4; ++product) {
                at::mm(weight.narrow(0, 0, 32), weight);
              }
            }
          })
          .define(strided)
          .backends({"native", "strided"})
          .run();
  CAPTURE(results.cells[1].warnings);
  CHECK(results.cells[1].paired_calls);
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

TEST_CASE("a plan that the pipeline keeps is not made again for a timed run") {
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
  CHECK(plans == 1);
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
  const Seconds start = detail::monotonic_now();
  marks.add();
  double counted = 0;
  for (std::size_t mark = 0; mark < 50; ++mark) {
    detail::ops_for(at::kCPU).spin_host(Seconds(0.01));
    marks.add();
    counted += marks.seconds_after(mark);
  }
  CHECK(counted > 0);
  CHECK(counted < (detail::monotonic_now() - start).count() - 0.001);
}

}  // namespace
}  // namespace torchlap
