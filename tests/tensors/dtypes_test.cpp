#include "tensors/dtypes.hpp"

#include <ATen/ATen.h>

#include "support/catch.hpp"
#include "tensors/compare.hpp"
#include "torchlap/attention/conformance.hpp"
#include "torchlap/run/pipeline.hpp"

namespace torchlap::detail {
namespace {

TEST_CASE("each float's epsilon is its own step from 1") {
  for (const ElementType& type : kElementTypes) {
    CAPTURE(type.torch);
    REQUIRE(type.is_float() == at::isFloatingType(type.dtype));
    if (type.is_float()) {
      const auto rounded = [&](double value) {
        return at::scalar_tensor(value, at::kDouble).to(type.dtype).item<double>();
      };
      CHECK(rounded(1 + type.epsilon) == 1 + type.epsilon);
      CHECK(rounded(1 + type.epsilon / 2) == 1);
    }
  }
  CHECK(epsilon_of(at::kComplexFloat) == epsilon_of(at::kFloat));
}

TEST_CASE("both checks hold each fp8 format to its own precision") {
  const at::Tensor one = at::ones({1});
  const auto in = [](at::ScalarType dtype, double value) { return at::full({1}, value).to(dtype); };
  CHECK(compare_outputs({{"x", in(at::kFloat8_e4m3fn, 1.5)}}, {{"x", one}}, at::kFloat));
  CHECK_FALSE(compare_outputs({{"x", in(at::kFloat8_e5m2, 1.5)}}, {{"x", one}}, at::kFloat));
  CHECK(attention::difference(in(at::kFloat8_e4m3fn, 1.5), one));
  CHECK_FALSE(attention::difference(in(at::kFloat8_e5m2, 1.5), one));
}

TEST_CASE("the comparer names the worst element, and counts the rest") {
  const at::Tensor expected = at::tensor({1.0, double{NAN}, 3.0, 4.0});
  CHECK_FALSE(find_mismatch(expected + 0.1, expected, 0.2));

  const at::Tensor actual = at::tensor({1.5, 2.0, 3.0, 9.0});
  const Mismatch worst = find_mismatch(actual, expected, 0.2).value();
  CHECK(worst.index == 1);
  CHECK(worst.count == 3);
  CHECK(find_mismatch(actual, expected, 0.2, expected.isnan()).value().index == 3);

  const at::Tensor large = at::full({1}, std::int64_t{1} << 60U, at::kLong);
  CHECK(find_mismatch(large + 1, large, 10));
}

}  // namespace
}  // namespace torchlap::detail
