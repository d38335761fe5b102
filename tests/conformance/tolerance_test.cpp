#include "attention/cases/case_tensors.hpp"
#include "attention/conformance/checks.hpp"
#include "attention/conformance/expectation.hpp"
#include "conformance/faulty.hpp"

namespace faulty {
namespace {

/// Off by 2% of each element.
Kernel lossy(const Kernel& inner) {
  return {"lossy", [inner](const Problem& problem) -> Attend {
            return
                [attend = inner.plan(problem)](const Tensor& q, const Tensor& k, const Tensor& v) {
                  return attend(q, k, v) * 1.02;
                };
          }};
}

Tensor cut_to_tf32(const Tensor& values) {
  return values.contiguous().view(at::kInt).bitwise_and(~0x1FFF).view(at::kFloat);
}

/// Unmasked attention whose fp32 products are made of one or of three in TF32.
Kernel in_tf32(bool three) {
  const auto product = [three](const Tensor& a, const Tensor& b) {
    const Tensor high_a = cut_to_tf32(a);
    const Tensor high_b = cut_to_tf32(b);
    const Tensor high = high_a.matmul(high_b);
    return three ? cut_to_tf32(a - high_a).matmul(high_b) + high_a.matmul(cut_to_tf32(b - high_b)) +
                       high
                 : high;
  };
  return {"tf32", [product](const Problem& problem) -> Attend {
            return [product, scale = torchlap::attention::detail::scale_of(problem)](
                       const Tensor& q, const Tensor& k, const Tensor& v) {
              return product((product(q, k.mT()) * scale).softmax(3), v);
            };
          }};
}

const std::vector<std::string> kLossyCases{"heads=2 q=40 kv=40", "q=9 kv=70 mask=left"};

}  // namespace

TEST_CASE("a tolerance accepts an error within it, and no other") {
  const Kernel kernel = lossy(*find_kernel("flash"));
  const Conformance within = check_conformance(kernel, {.cases = kLossyCases, .tolerance = 0.021});
  CHECK(within.ok());
  CHECK(within.error == Approx(0.02).epsilon(0.001));
  CHECK(check_conformance(kernel, {.cases = kLossyCases, .params = {{"tolerance", "0.021"}}}).ok());
  for (const std::optional<double> tolerance : {std::optional<double>(), std::optional(0.019)}) {
    CHECK_THAT(
        check_conformance(kernel, {.cases = kLossyCases, .tolerance = tolerance}).to_string(),
        ContainsSubstring("0.02 (relative RMS), which the part tolerance=0.03 accepts"));
  }
}

TEST_CASE("a tolerance covers no dropped mask, however little that changes") {
  const Kernel kernel = lossy(misreading_mask([](const Tensor&) { return Tensor(); }));
  const Conformance result =
      check_conformance(kernel, {.cases = {"q=9 kv=70 padding=30-31"}, .tolerance = 0.9});
  CHECK_FALSE(result.ok());
  CHECK_THAT(result.to_string(), ContainsSubstring("matches attention without the mask") &&
                                     !ContainsSubstring("tolerance="));
}

TEST_CASE("a tolerance covers no NaN") {
  const Kernel kernel = misbehaving([](Call& c) {
    const Tensor output = c.run();
    output[0][0][0][0].fill_(NAN);
    return output;
  });
  const Conformance result = check_conformance(kernel, {.cases = kLossyCases, .tolerance = 0.9});
  CHECK(result.failures.size() == 2);
  CHECK_THAT(result.to_string(), ContainsSubstring("is nan") && !ContainsSubstring("tolerance="));
}

TEST_CASE("on CUDA, fp32 may be three products in TF32, and not one") {
  namespace inner = torchlap::attention::detail;
  const double slack = inner::product_slack(at::kCUDA, at::kFloat);
  for (const std::int64_t dim : {1, 8, 64, 256}) {
    for (const std::int64_t keys : {1, 2, 37, 300}) {
      const inner::CaseSpec spec = inner::completed({.heads = 2, .q = 9, .kv = keys, .dim = dim},
                                                    {Layout::bhsd}, at::kFloat);
      CAPTURE(dim, keys);
      CHECK_FALSE(inner::run_case(in_tf32(true), spec, {}, false, slack).failure);
      CHECK(inner::run_case(in_tf32(false), spec, {}, false, slack).failure);
    }
  }
  CHECK(inner::product_slack(at::kCPU, at::kFloat) == 1);
}

TEST_CASE("a tolerance that would accept anything is refused") {
  const double tolerance = GENERATE(-0.1, 1.0, static_cast<double>(NAN));
  CHECK_THROWS_WITH(check_conformance(*find_kernel("math"), {.tolerance = tolerance}),
                    ContainsSubstring("at least 0 and below 1"));
}

}  // namespace faulty
