#include <ATen/Context.h>

#include <torchlap/catch2/conforms.hpp>

#include "kernels.hpp"

TEST_CASE("the warp kernel is attention", "[gpu]") {
  if (!at::hasCUDA()) {
    SKIP("needs a GPU");
  }
  REQUIRE_THAT(example::warp_attention,
               torchlap::Conforms({.device = at::kCUDA, .support = {.masks = false}}));
}
