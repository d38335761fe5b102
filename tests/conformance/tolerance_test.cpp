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

TEST_CASE("a tolerance that would accept anything is refused") {
  const double tolerance = GENERATE(-0.1, 1.0, static_cast<double>(NAN));
  CHECK_THROWS_WITH(check_conformance(*find_kernel("math"), {.tolerance = tolerance}),
                    ContainsSubstring("at least 0 and below 1"));
}

}  // namespace faulty
