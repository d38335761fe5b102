#include <torchlap/catch2/conforms.hpp>

#include "kernels.hpp"

TEST_CASE("the int8 kernel is attention, to within 5%") {
  REQUIRE_THAT(example::int8_attention,
               torchlap::Conforms({.support = {.dtypes = {at::kHalf}}, .tolerance = 0.05}));
}

TEST_CASE("its operator fails without a tolerance") {
  const std::vector<std::string> cases{"heads=2 q=64 kv=64"};
  CHECK_THAT("example::int8", !torchlap::Conforms({.cases = cases}));
  CHECK_THAT("example::int8", torchlap::Conforms({.cases = cases, .tolerance = 0.05}));
}
