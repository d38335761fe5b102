// Softcap, sinks and the log-sum-exp.
#include "support/catch.hpp"
#include "torchlap/attention/scope.hpp"
#include "torchlap/catch2/conforms.hpp"

namespace {

using namespace torchlap::attention;
using at::Tensor;

constexpr Features kAllFeatures{.softcap = true, .sinks = true, .log_sum_exp = true};

std::tuple<Tensor, Tensor> operator_with_features(const Tensor& q, const Tensor& k, const Tensor& v,
                                                  const std::optional<Tensor>& mask,
                                                  double /*dropout*/, bool causal,
                                                  std::optional<double> scale, bool /*grouped*/,
                                                  double softcap,
                                                  const std::optional<Tensor>& sinks) {
  const Problem problem{.batch = q.size(0),
                        .heads = q.size(1),
                        .kv_heads = k.size(1),
                        .q_length = q.size(2),
                        .kv_length = k.size(2),
                        .head_dim = q.size(3),
                        .causal = causal ? Causal::top_left : Causal::none,
                        .scale = scale,
                        .mask = mask.value_or(Tensor()),
                        .softcap = softcap,
                        .sinks = sinks.value_or(Tensor()),
                        .log_sum_exp = at::empty(q.sizes().slice(0, 3))};
  return {plan(*find_kernel("math"), problem)(q, k, v), problem.log_sum_exp};
}

}  // namespace

TEST_CASE("the features mean what their formulas say") {
  // The scores are 3 and 0, and with the cap 2 tanh(1.5) and 0.
  const Problem problem{.q_length = 1,
                        .kv_length = 2,
                        .head_dim = 1,
                        .softcap = 2,
                        .sinks = at::tensor({0.5F}),
                        .log_sum_exp = at::empty({1, 1, 1})};
  const Tensor output = plan(*find_kernel("math"), problem)(
      at::ones({1, 1, 1, 1}), at::tensor({3.0F, 0.0F}).view({1, 1, 2, 1}),
      at::tensor({10.0F, 20.0F}).view({1, 1, 2, 1}));
  const double first = std::exp(2 * std::tanh(1.5));
  const double total = first + 1 + std::exp(0.5);
  CHECK(output.item<double>() == Approx((10 * first + 20) / total));
  CHECK(problem.log_sum_exp.item<double>() == Approx(std::log(total)));
}

TEST_CASE("a kernel is never given a feature that it has not claimed") {
  const Kernel plain{"plain", [](const Problem& problem) {
                       CHECK_FALSE((problem.softcap > 0 || problem.sinks.defined() ||
                                    problem.log_sum_exp.defined() || problem.head_dim > 256));
                       return plan(*find_kernel("flash"), problem);
                     }};
  CHECK(check_conformance(
            plain, {.support = {.dtypes = {at::kFloat}, .masks = false, .long_sequences = false}})
            .ok());
  for (const std::string feature : {"softcap", "sinks", "log_sum_exp"}) {
    const std::string line = "q=4 kv=4 " + feature + "=1";
    CHECK(
        check_conformance(plain, {.cases = {line}}).skipped.at("plain does not claim " + feature) ==
        1);
    CHECK_THROWS_AS(plan(plain, make_case(line).problem), torchlap::Unsupported);
    CHECK_THROWS_AS(plan(make_case(line).problem), torchlap::Unsupported);
  }
}

TEST_CASE("the features pass through every change of layout") {
  const Layout inner = GENERATE(Layout::bhsd, Layout::bshd, Layout::varlen, Layout::paged);
  const Kernel narrow{"narrow",
                      [](const Problem& p) { return plan(*find_kernel("math"), p); },
                      {inner},
                      kAllFeatures};
  const Kernel any{"any",
                   [&](const Problem& p) { return plan(narrow, p); },
                   {Layout::bhsd, Layout::bshd, Layout::varlen, Layout::paged},
                   kAllFeatures};
  std::vector<std::string> cases;
  for (const char* shape : {"layout=bhsd mask=middle", "layout=bshd mask=left", "layout=varlen",
                            "layout=paged page=4"}) {
    for (const char* features : {" log_sum_exp=1", " log_sum_exp=1 sinks=1 softcap=2"}) {
      cases.push_back(std::string("batch=3 heads=4 group=2 q=11 kv=9 dim=8 causal=1 ") + shape +
                      features);
    }
  }
  const Conformance result = check_conformance(any, {.cases = cases});
  INFO(result.to_string());
  CHECK(result.passed == std::ssize(cases));
}

TEST_CASE("an operator claims a feature by naming it in its schema") {
  torch::Library library(torch::Library::FRAGMENT, "features", std::nullopt, __FILE__, __LINE__);
  library.def(
      "all(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, float dropout_p, bool "
      "is_causal, float? scale, bool enable_gqa, float softcap=0.0, Tensor? sinks=None) -> "
      "(Tensor output, Tensor log_sum_exp)",
      &operator_with_features);
  const Conformance result = check_conformance(
      *find_kernel("features::all"),
      {.cases = {"q=5 kv=9", "heads=2 q=5 kv=9 causal=1 softcap=2 sinks=1 log_sum_exp=1"}});
  INFO(result.to_string());
  CHECK(result.passed == 2);
  CHECK_FALSE(find_kernel("aten::scaled_dot_product_attention")->features.softcap);
}

TEST_CASE("a feature's bad value is refused") {
  Problem problem = make_case("heads=2 q=4 kv=4").problem;
  problem.log_sum_exp = at::empty({1, 4, 2});
  CHECK_THROWS_WITH(plan(problem), ContainsSubstring("log_sum_exp must be fp32"));
  problem.sinks = at::zeros({3});
  CHECK_THROWS_WITH(plan(problem), ContainsSubstring("sinks must be fp32 [heads]"));
  problem.softcap = -1;
  CHECK_THROWS_WITH(plan(problem), ContainsSubstring("softcap must be finite"));
}
