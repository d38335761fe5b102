// What users name or note must not be taken for a fact of torchlap's own.
#include <ATen/ATen.h>

#include "attention/kernels/builtin.hpp"
#include "calls/observer.hpp"
#include "support/catch.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::typed_fact_tests {
namespace {

at::Tensor attend_thrice(const at::Tensor& x) {
  at::Tensor y = x;
  for (int i = 0; i < 3; ++i) {
    y = at::scaled_dot_product_attention(y, x, x);
  }
  return y;
}

TEST_CASE("a pipeline's own counters and notes decide nothing") {
  const at::Tensor x = at::randn({1, 2, 8, 4});
  const CellResult cell = Study("own", {.rounds = 2, .console = false, .pairing = Pairing::runs})
                              .pipeline([&](const Workload&, Lap& lap) {
                                lap.count("flops", 100);
                                lap.note("second_copy", "of the tokenizer");
                                lap.note("launch_gaps", "removed");
                                return attend_thrice(x);
                              })
                              .backends({"math"})
                              .run()
                              .cells.at(0);
  CHECK(cell.metric("attention_share") > 0);
  CHECK_FALSE(cell.second_copy);
  CHECK_FALSE(cell.without_launch_gaps);
  CHECK(cell.warnings.end() == std::ranges::find(cell.warnings, "second_copy", &Warning::kind));
}

TEST_CASE("a user's timer is named, and paired by calls if it says so") {
  struct OwnTimer : Timer {
    Timing measure(const Body& body, std::int64_t calls) override {
      return inner->measure(body, calls);
    }
    std::string name() const override { return "own"; }
    bool pairs_by_calls() const override { return plain; }

    std::unique_ptr<Timer> inner;
    bool plain = false;
  };
  const bool plain = GENERATE(false, true);
  const auto timer = [plain](const TimerContext& context) {
    auto own = std::make_unique<OwnTimer>();
    own->inner = host_timer(context);
    own->plain = plain;
    return own;
  };
  const at::Tensor x = at::randn({1, 2, 8, 4});
  const Results results =
      Study("own", {.timer = timer, .rounds = 3, .console = false, .pairing = Pairing::calls})
          .pipeline([&](const Workload&) { return attend_thrice(x); })
          .backends({"native", "math"})
          .run();
  CHECK(results.environment.get("timer", "") == "own");
  CHECK(results.cells.at(1).paired_calls.has_value() == plain);
}

TEST_CASE("a built-in kernel with another plan is no longer built in") {
  attention::Kernel kernel = attention::find_kernel("native").value();
  CHECK((attention::detail::is_native(kernel) && attention::detail::is_builtin(kernel)));
  kernel.plan = attention::detail::plan_math;
  CHECK_FALSE((attention::detail::is_native(kernel) || attention::detail::is_builtin(kernel)));
}

TEST_CASE("observers of operators nest, and each has its own depth and wishes") {
  const at::Tensor x = at::ones({2, 2});
  std::vector<std::string> outer;
  std::int64_t inner_outputs = 0;
  const auto note = [&](const detail::OperatorCall& call) {
    if (call.depth == 0) {
      outer.emplace_back(call.name);
    }
  };
  const auto count = [&](const detail::OperatorCall& call) {
    inner_outputs += call.depth == 0 ? std::ssize(call.outputs) : 0;
  };
  detail::observe_operators({note}, [&] {
    CHECK_THROWS(detail::observe_operators({.end = count, .wants_outputs = true}, [&] {
      at::matmul(x, x);
      throw Error("the run fails");
    }));
    at::sin(x);
  });
  at::cos(x);
  CHECK(outer == std::vector<std::string>{"aten::matmul", "aten::sin"});
  CHECK(inner_outputs == 1);
}

}  // namespace
}  // namespace torchlap::typed_fact_tests
