#include <ATen/ATen.h>

#include <set>

#include "attention/call.hpp"
#include "calls/coverage.hpp"
#include "support/catch.hpp"
#include "torchlap/attention/sdpa.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

using at::Tensor;

Study checked_study(std::int64_t rounds = 2) {
  return Study("checked", {.threads = 1, .rounds = rounds, .console = false});
}

/// Right attention, with `finish` applied to each output.
template <class Finish>
Backend attention_then(const std::string& name, Finish finish) {
  return {.name = name,
          .attention = attention::sdpa_kernel(name, [finish](const auto&... arguments) {
            return finish(at::scaled_dot_product_attention(arguments...));
          })};
}

/// It loses `share` of each value, by turns up and down.
Tensor blurred(const Tensor& values, double share) {
  return values * (1 + share * (2 * at::arange(values.size(-1)).remainder(2) - 1));
}

TEST_CASE("the audit's budget reaches every layer and step of a large model") {
  constexpr int kLayers = 60;
  constexpr int kSteps = 50;
  const attention::Problem call{.device = at::Device(at::kCUDA, 0),
                                .heads = 24,
                                .kv_heads = 24,
                                .q_length = 4200,
                                .kv_length = 4200,
                                .head_dim = 128};
  using attention::detail::size_of;
  detail::Coverage coverage(kLayers * kSteps * detail::audit_cost(size_of(call)), false, 0);
  std::set<int> layers;
  std::set<int> steps;
  double spent = 0;
  for (int i = 0; i < kLayers * kSteps; ++i) {
    if (const auto scrutiny = coverage.next(size_of(call), "one shape");
        scrutiny && scrutiny->rows.defined()) {
      layers.insert(i % kLayers);
      steps.insert(i / kLayers);
      attention::Problem part = call;
      part.q_length = scrutiny->rows.numel();
      spent += detail::audit_cost(size_of(part));
    }
  }
  CHECK(layers.size() >= kLayers - 1);
  CHECK(steps.size() >= kSteps - 1);
  CHECK(spent == Approx(1).epsilon(0.2));
}

TEST_CASE("a fault in the last steps of a run that is far past the audit's budget is found") {
  constexpr int kCalls = 3000;
  // Many calls that are a little off, or one that is not finite.
  const double factor = GENERATE(1.01, std::nan(""));
  const int from = std::isnan(factor) ? 2345 : 2900;
  const int to = std::isnan(factor) ? from + 1 : kCalls;
  int call = 0;
  const Tensor x = at::randn({1, 1, 4, 8});
  const Results results =
      checked_study()
          .backend(attention_then("late",
                                  [&](const Tensor& output) {
                                    return call >= from && call < to ? output * factor : output;
                                  }))
          .pipeline([&](const Workload&) {
            for (call = 0; call < kCalls; ++call) {
              at::scaled_dot_product_attention(x, x, x);
            }
          })
          .run();
  CHECK(results.cells[0].status == Status::wrong);
  CHECK_THAT(results.cells[0].reason,
             ContainsSubstring(std::isnan(factor) ? "not finite" : "error is 0.01"));
}

TEST_CASE("a fault is found on sampled rows of long causal calls") {
  int call = 0;
  const Tensor x = at::randn({1, 2, 700, 32});
  const double factor = GENERATE(1.0, 1.01);
  const Results results =
      checked_study(1)
          .backend(attention_then(
              "late", [&](const Tensor& output) { return call == 29 ? output * factor : output; }))
          .pipeline([&](const Workload&) {
            for (call = 0; call < 30; ++call) {
              at::scaled_dot_product_attention(x, x, x, {}, 0, true);
            }
          })
          .run();
  CHECK(results.cells[0].status == (factor == 1 ? Status::ok : Status::wrong));
}

TEST_CASE("an output that is not finite is wrong, and the next backend is the baseline") {
  const Results results = checked_study()
                              .backends({"value=nan", "value=1", "value=inf"})
                              .pipeline([](const Workload& workload) {
                                return std::stod(workload.params.get<std::string>("value"));
                              })
                              .run();
  CHECK_THAT(results.cells[0].reason, ContainsSubstring("holds NaN"));
  CHECK(results.cells[1].status == Status::ok);
  CHECK_THAT(results.cells[2].reason, ContainsSubstring("not finite"));
}

TEST_CASE("outputs that change after the check are wrong, unless the pipeline's may") {
  const std::string kind = GENERATE("stops", "declared", "counts", "draws");
  int runs = 0;
  const Results results = checked_study(3)
                              .pipeline([&](const Workload&, Lap& lap) {
                                ++runs;
                                if (kind == "declared") {
                                  lap.outputs_vary();
                                } else if (kind == "draws") {
                                  at::rand({1});
                                }
                                return kind == "counts" || runs > 2 ? runs : 0;
                              })
                              .run();
  CHECK(results.cells[0].status == (kind == "stops" ? Status::wrong : Status::ok));
}

TEST_CASE("outputs that may vary must stay finite") {
  int runs = 0;
  const Results results =
      checked_study()
          .pipeline([&](const Workload&) { return ++runs > 2 ? NAN : 1.0 * runs; })
          .run();
  CHECK_THAT(results.cells[0].reason, ContainsSubstring("no longer finite"));
}

TEST_CASE("a tolerance excuses a loss of precision, and neither a dropped mask nor NaN") {
  const Tensor q = at::zeros({1, 2, 4, 16});
  const Tensor kv = at::randn({1, 2, 1000, 16}) + 4;
  const Tensor mask = at::arange(1000).ne(500).unsqueeze(0);
  const Backend unmasked{
      .name = "unmasked",
      .attention = attention::sdpa_kernel(
          "unmasked", [](const Tensor& a, const Tensor& b, const Tensor& c, const auto&...) {
            return blurred(at::scaled_dot_product_attention(a, b, c), 0.02);
          })};
  const Results results =
      checked_study()
          .define(attention_then("blurs", [](const Tensor& out) { return blurred(out, 0.02); }))
          .define(attention_then("nan", [](const Tensor& out) { return out * NAN; }))
          .define(unmasked)
          .backends({"native", "blurs+tolerance=0.03", "blurs+tolerance=0.01", "blurs", "unmasked",
                     "unmasked+tolerance=0.5", "nan+tolerance=0.5", "blurs+tolerance=3"})
          .pipeline(
              [&](const Workload&) { return at::scaled_dot_product_attention(q, kv, kv, mask); })
          .run();
  const auto& cells = results.cells;
  CHECK(cells[1].status == Status::ok);
  CHECK(cells[1].metric("error").value() == Approx(0.02).epsilon(1e-3));
  CHECK(cells[1].metric("cosine").value() == Approx(1 / std::sqrt(1.0004)).epsilon(1e-5));
  CHECK(results.comparisons.size() == 1);
  CHECK_THAT(cells[2].reason, ContainsSubstring("error is 0.02, past the tolerance of 0.01"));
  CHECK_THAT(cells[3].reason, ContainsSubstring("+tolerance=0.02"));
  CHECK_THAT(cells[4].reason, ContainsSubstring("hides") && !ContainsSubstring("+tolerance"));
  CHECK_THAT(cells[5].reason, ContainsSubstring("hides"));
  CHECK_THAT(cells[6].reason, ContainsSubstring("not finite"));
  CHECK_THAT(cells[7].reason, ContainsSubstring("such as 0.05"));
}

TEST_CASE("a backend with no kernel is held to its tolerance on its outputs") {
  const Tensor x = at::randn({8, 16});
  const Results results = checked_study()
                              .backends({"loses=0", "loses=0.02+tolerance=0.03", "loses=0.02",
                                         "loses=0.9", "loses=0+token=1+tolerance=0.5"})
                              .pipeline([&](const Workload& workload) {
                                return std::tuple(blurred(x, workload.params.get<double>("loses")),
                                                  workload.params.get("token", 0));
                              })
                              .run();
  CHECK(results.cells[0].metric("error") == 0);
  CHECK(results.cells[1].status == Status::ok);
  CHECK(results.cells[1].metric("error").value() == Approx(0.02).epsilon(1e-3));
  CHECK_THAT(results.cells[2].reason, ContainsSubstring("+tolerance=0.02"));
  CHECK_THAT(results.cells[3].reason, ContainsSubstring("0.9") && !ContainsSubstring("+tolerance"));
  CHECK(results.cells[4].status == Status::wrong);
}

TEST_CASE("a pipeline that has a tolerance of its own still gets it") {
  std::set<std::string> seen;
  const Results results = checked_study()
                              .backends({"tolerance=loose", "tolerance=1e-9"})
                              .pipeline([&](const Workload& workload) {
                                seen.insert(workload.params.get<std::string>("tolerance"));
                              })
                              .run();
  CHECK(results.exit_status() == 0);
  CHECK(seen == std::set<std::string>{"loose", "1e-9"});
}

TEST_CASE("logits are compared without their offset, and may be masked") {
  Tensor right = 4 * at::randn({6, 500}) - 100;
  right.select(1, 7).fill_(-INFINITY);
  const auto passes = [&](const Tensor& logits) {
    return !compare_outputs({{"logits", logits}}, {{"logits", right}}, at::kBFloat16);
  };
  CHECK(passes((right + 20).to(at::kBFloat16)));
  CHECK_FALSE(passes(right + 1.5 * at::randn_like(right)));
  CHECK_FALSE(passes(right.index_add(1, at::tensor({3}), at::full({6, 1}, 8.0))));
}

TEST_CASE("a study holds a kernel to the log-sum-exp that it claims") {
  const Tensor x = at::randn({1, 2, 8, 16});
  const attention::Problem problem{.heads = 2,
                                   .kv_heads = 2,
                                   .q_length = 8,
                                   .kv_length = 8,
                                   .head_dim = 16,
                                   .log_sum_exp = at::zeros({1, 2, 8})};
  attention::Kernel silent = attention::find_kernel("flash").value();
  silent.name = "silent";
  silent.features.log_sum_exp = true;
  const Results results =
      checked_study()
          .define({.name = "silent", .attention = silent})
          .backends({"math", "silent", "silent+tolerance=0.1"})
          .pipeline([&](const Workload&) { return attention::plan(problem)(x, x, x); })
          .run();
  CHECK(results.cells[0].status == Status::ok);
  CHECK_THAT(results.cells[1].reason, ContainsSubstring("log-sum-exp"));
  CHECK_THAT(results.cells[2].reason, ContainsSubstring("log-sum-exp"));
}

TEST_CASE("what only the checked run or its check records is kept") {
  const Results results =
      Study("test", {.rounds = 2, .console = false})
          .pipeline([](const Workload& workload, Lap& lap) {
            lap.count("rows", lap.checking() ? 100 : 4);
            if (lap.checking()) {
              lap.record("perplexity", {12.5, "", Better::lower});
              lap.count("mismatches", 3);
              lap.note("sample", "a cat");
            }
            return at::full({2}, workload.params.get("value", 1.0));
          })
          .check([](const CheckContext& context) {
            context.lap.record("score", {0.75});
            context.lap.note("judge", "strict");
            return context.compare(context.outputs, context.baseline, context.dtype);
          })
          .backends({"default", "threads=1", "value=2"})
          .run();
  CHECK(results.cells[2].status == Status::wrong);
  for (const CellResult& cell : results.cells) {
    CHECK(cell.metrics.at("perplexity") == Metric{12.5, "", Better::lower});
    CHECK(cell.metric("mismatches") == 3);
    CHECK(cell.metric("score") == 0.75);
    CHECK(cell.notes.at("sample") == "a cat");
    CHECK(cell.notes.at("judge") == "strict");
    CHECK_FALSE(cell.metric("mismatches_per_second"));
    CHECK(cell.metric("rows") == (cell.status == Status::ok ? std::optional(4.0) : std::nullopt));
  }
}

}  // namespace
}  // namespace torchlap::testing
