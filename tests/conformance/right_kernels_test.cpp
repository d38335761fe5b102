// Right kernels round in many ways, and none may fail.
#include "conformance/faulty.hpp"

namespace faulty {
namespace {

Tensor rounded_like(const Tensor& values, const Call& c) {
  return values.to(c.q.scalar_type()).to(at::kFloat);
}

std::vector<std::pair<std::string, Kernel>> right_kernels() {
  return {
      {"rounds its weights to the dtype, and puts off rescaling", misbehaving([](Call& c) {
         return Online{.lag = 5.5,
                       .weights = [&](const Tensor& x) { return rounded_like(x, c); }}(c);
       })},
      {"splits the keys", misbehaving([](Call& c) { return split_keys(c, true); })},
      {"scales its queries in the dtype, and adds a head's terms from the last",
       misbehaving([](Call& c) {
         const Tensor scaled = rounded_like(c.q.to(at::kFloat) * scale_of(c.problem), c);
         return output_of(c, scaled.flip(3).matmul(every_head(c.problem, c.k).flip(3).mT()) +
                                 bias_of(c.problem));
       })},
  };
}

}  // namespace

TEST_CASE("kernels that round in other ways pass") {
  for (const auto& [name, kernel] : right_kernels()) {
    INFO("a kernel that " << name);
    CHECK_THAT(kernel, torchlap::Conforms({.support = {.dtypes = {at::kHalf},
                                                       .head_dims = {32},
                                                       .large_masks = false,
                                                       .long_sequences = false}}));
  }
}

TEST_CASE("kernels that round in other ways pass at 20 more seeds", "[.][seeds]") {
  const std::uint64_t seed = GENERATE(range(1, 21));
  for (const auto& [name, kernel] : right_kernels()) {
    INFO("a kernel that " << name << ", at seed " << seed);
    CHECK_THAT(kernel, torchlap::Conforms({.seed = seed}));
  }
}

TEST_CASE("two keys with large scores pass, however they round") {
  std::vector<std::string> cases;
  cases.reserve(200);
  for (int seed = 0; seed < 200; ++seed) {
    cases.push_back("q=2 kv=2 dim=32 scale=0.002 logits=large seed=" + std::to_string(seed));
  }
  CHECK_THAT(GENERATE("native", "math"), torchlap::Conforms({.cases = cases}));
}

TEST_CASE("a fault is shrunk to a case that a right kernel passes") {
  const Kernel kernel = misreading([](Problem& p) { p.scale.reset(); });
  const std::string line = "heads=2 q=37 kv=37 scale=0.002 logits=large seed=";
  const Conformance result =
      check_conformance(kernel, {.cases = {line + std::to_string(GENERATE(range(0, 5)))}});
  REQUIRE(result.failures.size() == 1);
  CHECK_THAT("native", torchlap::Conforms({.cases = {result.failures[0].shrunk}}));
}

}  // namespace faulty
