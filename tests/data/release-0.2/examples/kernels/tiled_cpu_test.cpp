#include <torchlap/catch2/conforms.hpp>

#include "kernels.hpp"

TEST_CASE("the tiled kernel is attention") {
  REQUIRE_THAT(example::tiled_attention, torchlap::Conforms());
}

TEST_CASE("so is its operator, with another tile") {
  REQUIRE_THAT("example::tiled",
               torchlap::Conforms(
                   {.support = {.dtypes = {at::kFloat}, .head_dims = {32}, .long_sequences = false},
                    .params = {{"tile", 7}}}));
}
