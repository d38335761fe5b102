#include "attention/runs.hpp"
#include "support/catch.hpp"
#include "torchlap/attention/scope.hpp"
#include "torchlap/catch2/conforms.hpp"

namespace {

using namespace torchlap::attention;
namespace inside = torchlap::attention::detail;
using torchlap::CloseTo;

/// `flash` behind one layout, offered in another.
Kernel adapted(Layout outer, Layout inner) {
  const Kernel narrow{"narrow",
                      [](const Problem& problem) { return plan(*find_kernel("flash"), problem); },
                      {inner}};
  return {"adapted", [narrow](const Problem& problem) { return plan(narrow, problem); }, {outer}};
}

at::Tensor bools(const std::vector<int>& values, at::IntArrayRef sizes) {
  return at::tensor(values).to(at::kBool).view(sizes);
}

}  // namespace

TEST_CASE("a kernel of any layout serves a problem of any other") {
  const auto [outer, inner] = GENERATE(table<Layout, Layout>({{Layout::bshd, Layout::bhsd},
                                                              {Layout::bhsd, Layout::varlen},
                                                              {Layout::bshd, Layout::paged},
                                                              {Layout::varlen, Layout::bhsd},
                                                              {Layout::paged, Layout::bshd},
                                                              {Layout::paged, Layout::varlen}}));
  const Conformance result =
      check_conformance(adapted(outer, inner), {.support = {.dtypes = {at::kFloat},
                                                            .head_dims = {32, 40},
                                                            .large_masks = false,
                                                            .long_sequences = false}});
  INFO(result.to_string());
  CHECK(result.ok());
  CHECK(result.passed > 100);
}

TEST_CASE("packing keeps only the valid tokens, wherever the padding is") {
  Problem problem{.batch = 2,
                  .q_length = 4,
                  .kv_length = 4,
                  .head_dim = 8,
                  .causal = GENERATE(Causal::none, Causal::bottom_right)};
  problem.query_mask = bools({1, 0, 0, 1, 0, 1, 1, 1}, {2, 4});
  problem.mask = problem.query_mask.view({2, 1, 1, 4});
  const auto runs = inside::split_into_runs(problem);
  REQUIRE(runs.size() == 1);
  CHECK(runs[0].queries == inside::Indices{0, 3, 5, 6, 7});
  CHECK(runs[0].keys == runs[0].queries);
  CHECK(runs[0].kv_offsets == inside::Indices{0, 2, 5});
  CHECK(runs[0].causal == problem.causal);
}

TEST_CASE("a sliding window drawn into an additive mask packs as one sequence") {
  const at::Tensor hidden = at::ones({1, 1, 9, 9}, at::kBool).tril().triu(-2).logical_not();
  const auto runs = inside::split_into_runs(
      {.q_length = 9,
       .kv_length = 9,
       .head_dim = 8,
       .mask = at::zeros({1, 1, 9, 9}).masked_fill(hidden, std::numeric_limits<float>::lowest())});
  REQUIRE(runs.size() == 1);
  CHECK(runs[0].kv_offsets == inside::Indices{0, 9});
  CHECK(runs[0].window == 3);
}

TEST_CASE("flash_varlen declines a bias, and does not drop it") {
  const Case sample = make_case("q=8 kv=8 mask=left mask_type=bias");
  CHECK_THROWS_AS(plan(*find_kernel("flash_varlen"), sample.problem), torchlap::Unsupported);
}

TEST_CASE("flops count the pairs that are attended") {
  Problem problem{
      .batch = 2, .heads = 3, .q_length = 4, .kv_length = 4, .head_dim = 8, .value_dim = 2};
  const double pair = 2 * 3 * (8 + 2);
  CHECK(flops(problem) == 32 * pair);
  problem.causal = Causal::top_left;
  CHECK(flops(problem) == 20 * pair);
  problem.mask = bools({1, 0, 0, 1, 1, 1, 1, 1}, {2, 1, 1, 4});
  CHECK(flops(problem) == (5 + 10) * pair);
  problem.query_mask = problem.mask.view({2, 4});
  problem.window = 2;
  CHECK(flops(problem) == (2 + 7) * pair);
  CHECK(flops({.layout = Layout::varlen,
               .batch = 2,
               .q_length = 2,
               .kv_length = 5,
               .head_dim = 8,
               .causal = Causal::bottom_right,
               .q_offsets = {0, 2, 3},
               .kv_offsets = {0, 5, 8}}) == (9 + 3) * 2 * 16);
}

TEST_CASE("a problem that contradicts itself, or its tensors, is refused") {
  const Case sample = make_case("heads=4 q=8 kv=8");
  Problem problem = sample.problem;
  CHECK_THROWS_WITH(plan(problem)(sample.query, sample.key.narrow(2, 0, 7), sample.value),
                    ContainsSubstring("the key is fp32 [1, 4, 7, 64]"));
  problem.mask = at::ones({8, 8}, at::kBool);
  CHECK_THROWS_WITH(plan(problem), ContainsSubstring("four dimensions"));
  problem.kv_heads = 3;
  CHECK_THROWS_WITH(plan(problem), ContainsSubstring("kv_heads must divide heads"));
  CHECK_THROWS_WITH(plan({.layout = Layout::varlen,
                          .q_length = 2,
                          .kv_length = 2,
                          .head_dim = 8,
                          .q_offsets = {0, 2}}),
                    ContainsSubstring("running totals"));
}

TEST_CASE("kernels are found by name, alias or operator") {
  CHECK(find_kernel("xformers")->name == "efficient");
  CHECK(find_kernel("flash_attention_2")->name == "flash_varlen");
  CHECK_FALSE(find_kernel("flush"));
  CHECK_FALSE(find_kernel("nobody::here"));
  CHECK_THROWS_WITH(find_kernel("aten::matmul"), ContainsSubstring("is not attention"));
  const Case sample = make_case("heads=2 q=3 kv=9 causal=bottom_right mask=left");
  CHECK_THAT(plan(*find_kernel("aten::scaled_dot_product_attention"), sample.problem)(
                 sample.query, sample.key, sample.value),
             CloseTo(sample));
}
