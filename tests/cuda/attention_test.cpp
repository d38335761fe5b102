#include <ATen/ATen.h>
#include <torch/version.h>

#include "attention/cases/case_tensors.hpp"
#include "attention/conformance/claims.hpp"
#include "attention/conformance/expectation.hpp"
#include "attention/conformance/libtorch_faults.hpp"
#include "attention/conformance/suite.hpp"
#include "attention/kernels/builtin.hpp"
#include "core/strings.hpp"
#include "cuda/counts.hpp"
#include "timing/memory_meter.hpp"

namespace torchlap::testing {
namespace {

namespace cases = attention::detail;
using attention::Layout;

const at::Device kStandIn{at::kCUDA, 0};

struct Tally {
  std::int64_t ran = 0;
  /// A case for each error.
  std::map<std::string, std::string> errors;
};

void try_case(const attention::Kernel& kernel, const cases::CaseTensors& tensors,
              const std::string& line, Tally& tally) {
  const attention::Problem& problem = tensors.problem;
  const auto& [query, key, value] = tensors.inputs;
  try {
    const at::Tensor output = attention::plan(kernel, problem)(query, key, value);
    ++tally.ran;
    if (output.sizes() != at::IntArrayRef(cases::query_sizes(problem, value.size(-1))) ||
        output.scalar_type() != problem.dtype || !output.is_cuda()) {
      tally.errors["the output's shape, dtype or device"] = line;
    }
  } catch (const Unsupported&) {
    return;
  } catch (const std::exception& error) {
    tally.errors[std::string(detail::first_line(error.what()))] = line;
  }
}

/// For backends with the same layouts and features, which share each case's tensors.
void try_suite(const std::vector<std::string>& names, Layout layout) {
  const std::vector<cases::SuiteCase> suite =
      cases::suite_of(layout, {.device = kStandIn}, attention::find_kernel(names[0])->features);
  std::map<std::string, Tally> tallies;
  for (const auto& [spec, row] : suite) {
    const cases::CaseTensors tensors(spec, kStandIn);
    for (const std::string& name : names) {
      // libtorch's own choice may be a kernel that refuses such an address, stride or grid.
      if (name != "native" ||
          !cases::unclaimed_feature(
              spec, {.strided_heads = false, .unaligned = false, .huge_batches = false})) {
        try_case(*attention::find_kernel(name), tensors, cases::to_line(spec), tallies[name]);
      }
    }
  }
  for (const auto& [name, tally] : tallies) {
    for (const auto& [error, line] : tally.errors) {
      FAIL_CHECK(name << ": " << error << "\n  in " << line);
    }
    CAPTURE(name, suite.size());
    CHECK(4 * tally.ran > std::ssize(suite));
  }
}

TEST_CASE("every case of the suite passes each CUDA backend's own argument checks") {
  const std::vector<std::vector<std::string>> groups{
      {"native", "flash", "cudnn"}, {"math"}, {"efficient"}, {"flash_varlen"}};
  for (const std::vector<std::string>& names : groups) {
    const attention::Kernel first = *attention::find_kernel(names[0]);
    for (const Layout layout : first.layouts) {
      try_suite(names, layout);
    }
  }
}

TEST_CASE("the reference runs on the device, in every layout") {
  const Layout layout = GENERATE(Layout::bhsd, Layout::bshd, Layout::varlen, Layout::paged);
  const std::vector<cases::SuiteCase> suite =
      cases::suite_of(layout, {.device = kStandIn}, attention::find_kernel("math")->features);
  for (std::size_t i = 0; i < suite.size(); i += 7) {
    INFO(cases::to_line(suite[i].spec));
    const cases::CaseTensors tensors(suite[i].spec, kStandIn);
    REQUIRE(cases::expect_in_case(tensors.problem, tensors.inputs).exact.is_cuda());
  }
}

TEST_CASE("no backend copies keys and values to repeat their heads") {
  const std::string name =
      GENERATE("native", "math", "flash", "flash_varlen", "efficient", "cudnn");
  const std::int64_t batch = GENERATE(1, 2, 32);
  const std::int64_t queries = GENERATE(1, 2);
  const at::TensorOptions options = at::device(kStandIn).dtype(at::kBFloat16);
  const at::Tensor q = at::empty({batch, 32, queries, 128}, options);
  const at::Tensor kv = at::empty({batch, 2, 4096, 128}, options);
  const attention::Attend attend =
      attention::plan(*attention::find_kernel(name), {.device = kStandIn,
                                                      .dtype = at::kBFloat16,
                                                      .batch = batch,
                                                      .heads = 32,
                                                      .kv_heads = 2,
                                                      .q_length = queries,
                                                      .kv_length = 4096,
                                                      .head_dim = 128});
  attend(q, kv, kv);  // cuBLAS allocates its workspace once
  CAPTURE(name, batch, queries);
  CHECK(detail::measure_memory(kStandIn, [&] { attend(q, kv, kv); }).peak <
        16 * static_cast<std::int64_t>(kv.nbytes()));
}

TEST_CASE("cuDNN takes the head sizes that libtorch gives it on this device, and no more") {
  const std::int64_t dim = GENERATE(128, 192, 256, 264);
  const attention::Case call =
      attention::make_case(fmt::format("dtype=bf16 heads=2 q=64 kv=64 dim={}", dim), kStandIn);
  constexpr std::int64_t kCudnnChoice = 3;
  const auto attend = [&] {
    attention::plan(*attention::find_kernel("cudnn"), call.problem)(call.query, call.key,
                                                                    call.value);
  };
  if (at::_fused_sdp_choice(call.query, call.key, call.value) == kCudnnChoice) {
    CHECK_NOTHROW(attend());
  } else {
    CHECK_THROWS_AS(attend(), Unsupported);
  }
}

TEST_CASE("libtorch's known faults are named as its own") {
  const auto fault_of = [](const char* kernel, const char* line) {
    const attention::Case call = attention::make_case(line, kStandIn);
    return cases::libtorch_fault(*attention::find_kernel(kernel), call.problem,
                                 {call.query, call.key, call.value}, cases::EmptyRows::zero)
        .value_or("");
  };
  const char* masked = "dtype=bf16 batch=2 q=64 kv=64 dim=64 mask=left causal=top_left";
  CHECK(fault_of("native", masked).starts_with("a known fault of libtorch") ==
        (TORCH_VERSION_MINOR < 12));
  CHECK(fault_of("cudnn", masked).empty());
  CHECK(fault_of("native", "dtype=bf16 q=64 kv=64 dim=64").empty());
  CHECK(fault_of("native", "dtype=fp32 batch=2 q=64 kv=64 dim=64 mask=left").empty());
  const char* expanded =
      "dtype=fp32 heads=4 q=65 kv=65 dim=64 view=expanded_heads mask=random mask_shape=b1qk";
  CHECK(fault_of("native", expanded).ends_with("for the last query") == (TORCH_VERSION_MINOR < 14));
  CHECK(fault_of("efficient", expanded).empty());
}

}  // namespace
}  // namespace torchlap::testing
