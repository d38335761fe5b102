#include <ATen/ATen.h>

#include <chrono>
#include <functional>
#include <map>
#include <thread>

#include "support/catch.hpp"
#include "support/warnings.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

/// Fills a cache with attention before each run, as a decoding benchmark does.
struct AttendsInReset : Pipeline {
  struct Run : Trial {
    void reset() override { at::scaled_dot_product_attention(prompt, prompt, prompt); }
    Outputs run(Lap& /*lap*/) override {
      return {{"y", attends ? at::scaled_dot_product_attention(token, token, token) : token + 1}};
    }
    at::Tensor prompt = at::ones({1, 2, 128, 16});
    at::Tensor token = at::ones({1, 2, 1, 16});
    bool attends = false;
  };
  std::unique_ptr<Trial> bind(const Cell& cell) override {
    auto run = std::make_unique<Run>();
    run->attends = cell.workload.params.get<bool>("attends");
    return run;
  }
};

struct OnProbe : Reporter {
  explicit OnProbe(std::function<void()> what) : action(std::move(what)) {}
  void progress(const Progress& progress) override {
    if (progress.phase == Phase::probe) {
      action();
    }
  }
  void end(const Results& /*results*/) override {}
  std::function<void()> action;
};

TEST_CASE("attention in an untimed reset is no share of the run") {
  const Results results = Study("test", {.rounds = 1, .console = false})
                              .pipeline(std::make_shared<AttendsInReset>())
                              .backends({"native"})
                              .workload("with", {}, {{"attends", true}})
                              .workload("without", {}, {{"attends", false}})
                              .run();
  REQUIRE(results.cell("without", "native").status == Status::ok);
  CHECK_FALSE(results.cell("without", "native").metric("attention_share"));
  const double share = results.cell("with", "native").metric("attention_share").value();
  CHECK((share > 0 && share <= 100));
}

TEST_CASE("attention that the kernel does not get leaves no share, and no twin") {
  const at::Tensor x = at::ones({1, 2, 16, 16});
  const auto attend = [](const at::Tensor& t) { return at::scaled_dot_product_attention(t, t, t); };
  const std::map<std::string, std::function<void()>> others{
      {"nothing", [] {}},
      {"a sampler", [&] { at::linear(at::matmul(x, x), x[0][0]).softmax(-1); }},
      {"a thread with a scope",
       [&] {
         std::jthread([&, selection = attention::current_selection()] {
           const attention::Scope scope(selection);
           attend(x);
         }).join();
       }},
      {"a part that is kept out on purpose",
       [&] {
         const attention::Scope outside{attention::Selection{}};
         attend(x);
       }},
      {"escapes: a thread", [&] { std::jthread([&] { attend(x); }).join(); }},
      {"escapes: an operator", [&] { at::_scaled_dot_product_flash_attention_for_cpu(x, x, x); }},
      {"escapes: written out", [&] { at::matmul(at::matmul(x, x).softmax(-1), x); }},
      {"escapes: three dimensions", [&] { attend(x[0]); }}};
  for (const auto& other : others) {
    const std::string& name = other.first;
    INFO(name);
    const Results results = Study("test", {.rounds = 1, .console = false})
                                .pipeline([&](const Workload&) {
                                  other.second();
                                  return attend(x);
                                })
                                .backends({"native", "flash"})
                                .run();
    REQUIRE(results.exit_status() == 0);
    const bool escapes = name.starts_with("escapes");
    CHECK(results.cells[0].kernel_alone == !escapes);
    CHECK_FALSE((escapes && results.cells[0].metric("attention_share")));
    CHECK(mentions(results.cells[1].warnings, "other threads") == (name == "escapes: a thread"));
  }
}

TEST_CASE("a share from timed calls is dropped too where attention escapes") {
  const at::Tensor x = at::ones({1, 2, 16, 16});
  const auto attend = [&] { return at::scaled_dot_product_attention(x, x, x); };
  const std::string baseline = GENERATE("default", "native");
  const Results results = Study("test", {.rounds = 4, .console = false, .pairing = Pairing::calls})
                              .pipeline([&](const Workload&) {
                                std::jthread(attend).join();
                                return attend() + attend() + attend() + attend();
                              })
                              .backends({baseline, "math"})
                              .run();
  REQUIRE(results.cells[1].paired_calls);
  CHECK_FALSE(results.cells[0].metric("attention_share"));
}

TEST_CASE("a backend that is more than its kernel is not taken for that kernel") {
  const at::Tensor x = at::ones({1, 2, 16, 16});
  attention::Kernel namesake = attention::find_kernel("math").value();
  namesake.name = "flash";
  const auto inference = [](const OverrideContext&) {
    return std::make_shared<c10::InferenceMode>();
  };
  const Results results =
      Study("test", {.rounds = 1, .console = false})
          .pipeline([&](const Workload&) { return at::scaled_dot_product_attention(x, x, x); })
          .define({.name = "override", .overrides = {inference}})
          .define({.name = "variant"})
          .define({.name = "namesake", .attention = namesake})
          .backends({"sdpa", "flash", "flash", "flash+override", "flash+variant", "namesake"})
          .run();
  REQUIRE(results.exit_status() == 0);
  for (std::size_t i = 0; i < results.cells.size(); ++i) {
    CHECK(results.cells[i].kernel == "flash");
    CHECK(results.cells[i].kernel_alone == (i < 3));
  }
}

TEST_CASE("a model in training mode gets a warning") {
  const at::Tensor x = at::ones({1, 2, 16, 16});
  const double dropout = GENERATE(0.0, 0.5);
  const Results results = Study("test", {.rounds = 1, .console = false})
                              .pipeline([&](const Workload&) {
                                return at::scaled_dot_product_attention(x, x, x, {}, dropout);
                              })
                              .backends({"native"})
                              .run();
  CHECK(mentions(results.cells.at(0).warnings, "training mode") == (dropout > 0));
}

TEST_CASE("a probe that is disturbed gives no share") {
  const at::Tensor x = at::ones({1, 2, 16, 16});
  int runs_left = 0;
  const auto run = [&](int slow_runs) {
    const auto reporter = std::make_shared<OnProbe>([&] { runs_left = slow_runs; });
    return Study("test", {.rounds = 3, .console = false})
        .pipeline([&](const Workload&) {
          if (runs_left > 0) {
            --runs_left;
            std::this_thread::sleep_for(std::chrono::milliseconds(100));
          }
          return at::scaled_dot_product_attention(x, x, x);
        })
        .backends({"native"})
        .reporter(reporter)
        .run()
        .cells.at(0)
        .metric("attention_share");
  };
  CHECK(run(1).value_or(0) > 1);
  CHECK_FALSE(run(7));
}

}  // namespace
}  // namespace torchlap::testing
