#include <ATen/ATen.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "support/catch.hpp"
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
