// The CUDA backends' arguments, against stand-ins for libtorch's operators. tests/gpu has the real
// ones.
#include "attention/kernels/builtin.hpp"
#include "attention/kernels/grouped_heads.hpp"
#include "attention/kernels/hub_builds.hpp"
#include "core/files.hpp"
#include "support/catch.hpp"
#include "support/flash_stand_in.hpp"
#include "torchlap/catch2/conforms.hpp"

namespace {

namespace kernels = torchlap::attention::detail;
using torchlap::attention::Kernel;
using torchlap::attention::Layout;

void flash_forward(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const stand_in::Arguments call(handle, stack);
  call.finish(stand_in::flash(call, {"scale", "cum_seq_", "max_"}));
}

/// The bias in fp32, with `visible` laid over it.
at::Tensor checked_bias(const c10::IValue& given, const at::Tensor& query,
                        const at::Tensor& visible) {
  at::Tensor bias = at::zeros(visible.sizes());
  if (!given.isNone()) {
    bias = given.toTensor();
    stand_in::require_aligned(bias);
    TORCH_CHECK(bias.scalar_type() == query.scalar_type() && bias.dim() == 4 &&
                    bias.size(0) == query.size(0) && bias.sizes().slice(2) == visible.sizes(),
                "bad bias");
  }
  return bias.to(at::kFloat).masked_fill(visible.logical_not(), -INFINITY);
}

void efficient_forward(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const stand_in::Arguments call(handle, stack);
  stand_in::require_heads(call, false);
  const at::Tensor q = call.tensor(0);
  const at::Tensor k = call.tensor(1);
  const std::int64_t type = call["custom_mask_type"].toInt();
  TORCH_CHECK(q.size(2) == k.size(2), "no grouped heads");
  TORCH_CHECK(k.stride(2) != 0 || call.tensor(2).stride(2) != 0 || q.size(1) % 64 != 1,
              "before 2.14, such keys make a tile's lone query read another row of the bias");
  TORCH_CHECK(type != 2 || q.size(1) <= k.size(1), "bottom-right needs a key for each query");
  TORCH_CHECK(call["bias"].isNone() || call["bias"].toTensor().size(1) == q.size(2),
              "the bias must have every head");
  const std::array<std::int64_t, 3> diagonals{k.size(1), 0, k.size(1) - q.size(1)};
  const at::Tensor bias =
      checked_bias(call["bias"], q, stand_in::lower(q.size(1), k.size(1), diagonals.at(type)));
  call.finish(stand_in::attend(q, k, call.tensor(2), bias, call["scale"].toDouble()));
}

void cudnn_forward(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const stand_in::Arguments call(handle, stack);
  stand_in::require_heads(call, true);
  const auto bshd = [&](std::size_t position) { return call.tensor(position).transpose(1, 2); };
  const std::int64_t keys = bshd(1).size(1);
  TORCH_CHECK(keys > 1, "one key");
  TORCH_CHECK(bshd(0).size(3) != 232, "cuDNN Frontend error: hidden_dim should be at most 128");
  const at::Tensor bias =
      checked_bias(call["attn_bias"], bshd(0),
                   stand_in::lower(bshd(0).size(1), keys, call["is_causal"].toBool() ? 0 : keys));
  TORCH_CHECK(!bias.isfinite().logical_and(bias.le(-65504)).any().item<bool>(),
              "cuDNN can give NaN for a dtype's lowest value");
  const at::Tensor output =
      stand_in::attend(bshd(0), bshd(1), bshd(2), bias, call["scale"].toDouble()).transpose(1, 2);
  call.finish(output.masked_fill(bias.isneginf().all(-1, true), NAN));
}

torch::Library operators_on_the_cpu() {
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  library.impl("_flash_attention_forward",
               torch::CppFunction::makeFromBoxedFunction<&flash_forward>());
  library.impl("_efficient_attention_forward",
               torch::CppFunction::makeFromBoxedFunction<&efficient_forward>());
  library.impl("_scaled_dot_product_cudnn_attention",
               torch::CppFunction::makeFromBoxedFunction<&cudnn_forward>());
  return library;
}

}  // namespace

TEST_CASE("each CUDA backend gives its operator the right arguments") {
  const torch::Library operators = operators_on_the_cpu();
  const Kernel kernel = GENERATE(Kernel{"flash", kernels::plan_cuda_flash},
                                 Kernel{"flash_varlen", kernels::plan_cuda_flash, {Layout::varlen}},
                                 Kernel{"efficient", kernels::plan_efficient, {Layout::bshd}},
                                 Kernel{"cudnn", [](const torchlap::attention::Problem& problem) {
                                          return kernels::declining(kernels::plan_cudnn(problem));
                                        }});
  const auto result = torchlap::attention::check_conformance(
      kernel, {.support = {.dtypes = {at::kHalf}, .large_masks = false, .long_sequences = false}});
  INFO(kernel.name << ": " << result.to_string());
  CHECK(result.ok());
  CHECK(result.passed > 100);
}

TEST_CASE("cuDNN gets no lowest value, and the efficient kernel no heads with a stride of 0") {
  const torch::Library operators = operators_on_the_cpu();
  CHECK_THAT(
      (Kernel{"cudnn", kernels::plan_cudnn}),
      torchlap::Conforms({.cases = {"dtype=bf16 batch=2 q=9 kv=70 mask=left mask_type=lowest"}}));
  const std::string heads = GENERATE("heads=1", "heads=4", "heads=4 group=2", "batch=5 heads=2");
  CHECK_THAT((Kernel{"efficient", kernels::plan_efficient, {Layout::bshd}}),
             torchlap::Conforms({.cases = {"layout=bshd dtype=fp16 view=expanded_heads q=65 kv=65 "
                                           "mask=random mask_shape=b1qk " +
                                           heads}}));
}

TEST_CASE("what cuDNN refuses is declined") {
  const torch::Library operators = operators_on_the_cpu();
  const auto call = torchlap::attention::make_case("dtype=bf16 heads=2 q=4 kv=4 dim=232", at::kCPU);
  const auto attend = kernels::declining(kernels::plan_cudnn(call.problem));
  CHECK_THROWS_AS(attend(call.query, call.key, call.value), torchlap::Unsupported);
}

TEST_CASE("every way of giving grouped heads to the efficient kernel is right") {
  const torch::Library operators = operators_on_the_cpu();
  const std::string shape = GENERATE("batch=1 q=1", "batch=3 q=1", "batch=2 q=5", "batch=5 q=5");
  const std::string hidden =
      GENERATE("", "mask=left", "causal=top_left", "causal=bottom_right window=3");
  CHECK_THAT((Kernel{"efficient", kernels::plan_efficient, {Layout::bshd}}),
             torchlap::Conforms({.cases = {"layout=bshd dtype=fp16 heads=6 group=3 kv=9 " + shape +
                                           " " + hidden}}));
}

TEST_CASE("grouped keys are neither copied nor given as heads with a stride of 0") {
  const std::int64_t batch = GENERATE(1, 2, 5);
  const std::int64_t queries = GENERATE(1, 65);
  const bool causal = GENERATE(false, true);
  const at::Tensor query = at::randn({batch, queries, 6, 8});
  const at::Tensor cache = at::zeros({batch, 9, 2, 8});
  const auto echo = [&](const at::Tensor& q, const at::Tensor& k, const at::Tensor& /*v*/,
                        const std::optional<at::Tensor>& /*bias*/) {
    CHECK(k.is_alias_of(cache));
    CHECK(k.stride(2) != 0);
    return q;
  };
  const torchlap::attention::Problem problem{
      .layout = Layout::bshd, .batch = batch, .heads = 6, .kv_heads = 2, .q_length = queries};
  const auto attend = kernels::with_grouped_heads(problem, std::nullopt, causal, echo);
  CHECK(attend(query, cache, cache).equal(query));
}

TEST_CASE("flash is given the block table where libtorch takes one, and else gathered keys") {
  const torch::Library operators = operators_on_the_cpu();
  const int page = GENERATE(16, 256);
  const torchlap::attention::ConformanceOptions options{
      .cases = {fmt::format("layout=paged dtype=fp16 batch=3 heads=4 group=2 q=3 kv=300 "
                            "causal=bottom_right page={}",
                            page)}};
  stand_in::BlockTable::uses = 0;
  CHECK_THAT((Kernel{"flash", kernels::plan_cuda_flash, {Layout::paged}}),
             torchlap::Conforms(options));
  const bool in_schema = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("aten::_flash_attention_forward", "")
                             .schema()
                             .argumentIndexWithName("block_table")
                             .has_value();
  CHECK((stand_in::BlockTable::uses > 0) == (in_schema && page == 256));
  CHECK_THAT((Kernel{"flash", kernels::plan_cpu_flash_varlen, {Layout::paged}}),
             torchlap::Conforms(options));
}

TEST_CASE("CUDA flash declines what it cannot compute, and says why") {
  const auto plan = [](const char* line) {
    kernels::plan_cuda_flash(torchlap::attention::make_case(line).problem);
  };
  CHECK_THROWS_WITH(plan("dtype=bf16 q=8 kv=8 mask=middle"), ContainsSubstring("takes no mask"));
  CHECK_THROWS_WITH(plan("dtype=fp32 q=8 kv=8"), ContainsSubstring("fp16 or bf16"));
  CHECK_THROWS_WITH(plan("dtype=bf16 q=8 kv=8 dim=264"), ContainsSubstring("up to 256"));
}

TEST_CASE("of a Hub repository's cached versions, the highest comes first") {
  const torchlap::detail::TemporaryFolder folder;
  std::vector<std::filesystem::path> snapshots;
  for (const auto& [branch, commit] : {std::pair{"main", "aa"}, {"v3", "bb"}, {"v10", "cc"}}) {
    torchlap::detail::write_file(folder.path() / "refs" / branch, commit);
    snapshots.push_back(folder.path() / "snapshots" / commit);
  }
  CHECK(kernels::newest_first(snapshots) == std::vector(snapshots.rbegin(), snapshots.rend()));
}

TEST_CASE("the Hub build that fits best is chosen") {
  const torchlap::detail::TemporaryFolder folder;
  const auto chosen = [&](const std::string& new_build) {
    torchlap::detail::write_file(folder.path() / "build" / new_build / "_flash.abi3.so", "");
    const auto library = kernels::find_hub_library(folder.path(), {2, 11, 128, "x86_64"});
    return library ? library->parent_path().filename().string() : "none";
  };
  for (const char* unfit :
       {"torch210-cxx11-cu128-x86_64-linux", "torch211-cxx98-cu128-x86_64-linux",
        "torch211-cxx11-cu129-x86_64-linux", "torch211-cxx11-cu118-x86_64-linux",
        "torch211-cxx11-cpu-x86_64-linux", "torch211-cxx11-cu128-aarch64-linux",
        "torch-stable-abi212-cu128-x86_64-linux", "torch-universal"}) {
    CHECK(chosen(unfit) == "none");
  }
  for (const char* better : {"torch-stable-abi29-cu128-x86_64-linux",
                             "torch211-cxx11-cu126-x86_64-linux", "torch211-cu128-x86_64-linux"}) {
    CHECK(chosen(better) == better);
  }
}
