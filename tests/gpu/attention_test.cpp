#include <torch/version.h>

#include "gpu/gpu.hpp"
#include "torchlap/attention/scope.hpp"
#include "torchlap/catch2/conforms.hpp"

namespace attention = torchlap::attention;

namespace {

attention::Support support_of(const std::string& name) {
  // cuDNN builds a plan for each new shape, and libtorch may choose it.
  const bool slow = name == "cudnn" || name == "native";
  attention::Support support =
      slow ? attention::Support{.dtypes = {at::kBFloat16}, .head_dims = {64}}
           : attention::Support{};
  // libtorch's own choice may be a kernel that faults on such an address, stride or grid, and ends
  // the test program.
  support.unaligned = support.strided_heads = support.huge_batches = name != "native";
  // A known fault of libtorch's bool mask for cuDNN.
  support.empty_rows = support.huge_logits = name != "native" || TORCH_VERSION_MINOR >= 12;
  return support;
}

}  // namespace

TEST_CASE("every CUDA backend is attention", "[gpu][conformance]") {
  const at::Device device = torchlap::testing::real_gpu();
  // The GPU bundle runs the sections side by side, and shows what each prints.
  for (const char* name : {"native", "math", "flash", "flash_varlen", "efficient", "cudnn"}) {
    DYNAMIC_SECTION(name) {
      const attention::Conformance found = attention::check_conformance(
          attention::find_kernel(name).value(), {.device = device, .support = support_of(name)});
      fmt::print("{}\n", found.to_string());
      CHECK(found.ok());
    }
  }
}

TEST_CASE("packing, padding and paging work on CUDA", "[gpu]") {
  const at::Device device = torchlap::testing::real_gpu();
  const attention::Kernel inner = *attention::find_kernel(GENERATE("flash_varlen", "efficient"));
  const attention::Kernel adapted{
      inner.name,
      [&](const attention::Problem& problem) { return attention::plan(inner, problem); },
      {attention::Layout::bhsd, attention::Layout::varlen, attention::Layout::paged}};
  CHECK_THAT(adapted, torchlap::Conforms({.device = device,
                                          .support = {.dtypes = {at::kBFloat16},
                                                      .head_dims = {64},
                                                      .strided = false,
                                                      .long_sequences = false,
                                                      .large_batches = false}}));
}

TEST_CASE("the hook takes over attention on CUDA", "[gpu]") {
  const at::Device device = torchlap::testing::real_gpu();
  const attention::Case sample =
      attention::make_case("dtype=bf16 batch=2 heads=4 q=70 kv=70 mask=middle", device);
  const attention::Scope scope(
      *attention::find_kernel(GENERATE("flash_varlen", "efficient", "cudnn")));
  const auto model = [&] {
    return at::scaled_dot_product_attention(sample.query, sample.key, sample.value,
                                            sample.problem.mask);
  };
  CHECK_THAT(model(), torchlap::CloseTo(sample));
  const attention::Scope maskless(*attention::find_kernel("flash"));
  CHECK_THROWS_AS(model(), torchlap::Unsupported);
}
