#include <torch/version.h>

#include <set>
#include "attention/conformance/claims.hpp"
#include "attention/conformance/suite.hpp"
#include "support/catch.hpp"
#include "torchlap/catch2/conforms.hpp"

namespace {

using namespace torchlap::attention;
namespace inside = torchlap::attention::detail;
using torchlap::CloseTo;
using torchlap::Conforms;

}  // namespace

TEST_CASE("every CPU backend is attention, but for libtorch's known faults") {
  const std::string name = GENERATE("native", "math", "flash", "flash_varlen");
  const Conformance result = check_conformance(*find_kernel(name));
  INFO(name << ": " << result.to_string());
  CHECK(result.ok());
  for (const auto& [reason, count] : result.skipped) {
    CHECK_THAT(reason, ContainsSubstring("a known fault of libtorch"));
  }
}

TEST_CASE("every CPU backend is attention at 20 more seeds", "[.][seeds]") {
  const std::uint64_t seed = GENERATE(range(1, 21));
  CHECK_THAT(GENERATE("native", "math", "flash", "flash_varlen"), Conforms({.seed = seed}));
}

TEST_CASE("a right gradient passes") {
  const Support support{.dtypes = {at::kFloat}, .head_dims = {32}, .long_sequences = false};
  CHECK_THAT("flash_varlen", Conforms({.support = support, .gradients = true}));
  CHECK_THAT("math", Conforms({.gradients = true,
                               .cases = {"heads=2 q=9 kv=5 causal=1 softcap=2 sinks=1",
                                         "q=9 kv=9 mask=rows mask_type=lowest mask_shape=b1qk"}}));
}

TEST_CASE("each claim has cases in the suite, and can be taken away") {
  const auto claims_under = [](const Support& support) {
    std::set<std::string> needed;
    for (const Layout layout : {Layout::bhsd, Layout::paged}) {
      for (const auto& [spec, row] : inside::suite_of(
               layout, {.support = support, .gradients = true}, {true, true, true, true, true})) {
        if (!inside::unclaimed_feature(spec, support)) {
          std::ranges::copy(inside::claims_of(spec), std::inserter(needed, needed.end()));
        }
      }
    }
    return needed;
  };
  const Support all{.dtypes = {at::kHalf}};
  const std::set<std::string> needed = claims_under(all);
  // Checks stand for the other five.
  CHECK(needed.size() == claim_names().size() - 5);
  for (const char* name : {"masks", "top_left", "unequal_lengths", "strided", "freed_pages"}) {
    CHECK_FALSE(claims_under(without(all, name)).contains(name));
  }
  CHECK(claims_under({.head_dims = {16, 128}, .small_heads = false}).contains("long_sequences"));
  CHECK_THROWS_WITH(claims_under({.head_dims = {16}, .small_heads = false}),
                    ContainsSubstring("no dim"));
  CHECK_THROWS_WITH(without(all, "tea"), ContainsSubstring("no claim 'tea'"));
}

TEST_CASE("a case past 2^28 elements runs only on request, and is checked on its last rows") {
  const std::string line = "q=16500 kv=16500 dim=1 causal=top_left";
  CHECK_THROWS_WITH(check_conformance(*find_kernel("flash"), {.cases = {line}}),
                    ContainsSubstring("--large"));
  CHECK_THAT("flash", Conforms({.cases = {line}, .large = true}));
  const Kernel stops_early = sdpa_kernel("stops early", [](const auto&... arguments) {
    return at::scaled_dot_product_attention(arguments...) *
           at::arange(16500).lt(16499).unsqueeze(1);
  });
  CHECK_THAT(check_conformance(stops_early, {.cases = {line}, .large = true}).to_string(),
             ContainsSubstring("element [0, 0, 16499, 0]"));
}

// Seen in the two versions that CI builds against. Another may have mended it.
TEST_CASE("known fault of libtorch: CPU flash swallows a NaN query when keys are few") {
  if (TORCH_VERSION_MINOR != 11 && TORCH_VERSION_MINOR != 14) {
    SKIP("it is not known whether this libtorch has the fault");
  }
  const Case known = make_case("q=4 kv=4");
  known.query.select(-1, 0).fill_(NAN);
  const auto output_of = [&](const char* kernel) {
    return plan(*find_kernel(kernel), known.problem)(known.query, known.key, known.value);
  };
  CHECK(output_of("math").isnan().all().item<bool>());
  CHECK(output_of("flash").isfinite().all().item<bool>());
}

TEST_CASE("a line of a case file is a conformance case") {
  const std::string line =
      GENERATE("attention batch=2 heads=4 kv_heads=2 q=9 kv=9 dim=16 causal=1 lengths=9:4",
               "attention batch=2 heads=2 q=3 kv=40 dim=16 lengths=40:17 q_lengths=1:3 page=8");
  for (const char* kernel : {"math", "flash_varlen"}) {
    CHECK(check_conformance(*find_kernel(kernel), {.cases = {line}}).passed == 1);
  }
  const Kernel ignores_lengths{"ignores_lengths", [](Problem problem) {
                                 problem.mask = at::Tensor();
                                 return plan(*find_kernel("math"), problem);
                               }};
  const Conformance found = check_conformance(ignores_lengths, {.cases = {line}});
  REQUIRE(found.failures.size() == 1);
  CHECK_FALSE(check_conformance(ignores_lengths, {.cases = {found.failures[0].shrunk}}).ok());
  CHECK(make_case(line).problem.batch == 2);
}

TEST_CASE("what a kernel does not claim is skipped, and running nothing fails") {
  const std::vector<std::string> cases{"q=4 kv=4", "q=4 kv=4 mask=left", "dtype=bf16",
                                       "q=5 kv=2 causal=bottom_right"};
  const Conformance some = check_conformance(
      *find_kernel("math"),
      {.support = {.dtypes = {at::kFloat}, .masks = false, .empty_rows = false}, .cases = cases});
  CHECK(some.to_string() ==
        "1 passed, 0 failed, 3 skipped\n  skipped 1: not claimed: bf16\n  skipped 1: not claimed: "
        "empty_rows\n  skipped 1: not claimed: masks\n");
  const Conformance none = check_conformance(*find_kernel("cudnn"), {.cases = cases});
  CHECK_FALSE(none.ok());
  CHECK(none.skipped.at("needs a CUDA device") == 4);
}

TEST_CASE("a seed means one suite, and a line one case") {
  CHECK(conformance_cases(Layout::paged) == conformance_cases(Layout::paged));
  CHECK(conformance_cases(Layout::paged) != conformance_cases(Layout::paged, {.seed = 1}));
  CHECK(make_case("q=3 seed=1").query.equal(make_case("  SEED=1\tq=3").query));
  CHECK_FALSE(make_case("q=3 seed=1").query.equal(make_case("q=3 seed=2").query));
}

TEST_CASE("a bad line is refused with its cause") {
  const auto [line, cause] = GENERATE(table<std::string, std::string>(
      {{"", "empty"},
       {"q", "expected name=value"},
       {"q=0", "from 1 to"},
       {"q=1 q=2", "twice"},
       {"q=x", "whole number"},
       {"length=4", "no 'length'"},
       {"causal=left", "none, top_left, bottom_right"},
       {"heads=3 group=2", "divide"},
       {"dtype=fp8", "must be fp32"},
       {"batch=2 kv=4 lengths=1:4 mask=left", "not both"},
       {"window=2", "needs causal"},
       {"layout=paged mask=left", "dense"},
       {"mask_shape=bk", "mask_shape"},
       {"kv=8 padding=3", "as in 0-3/9-12"},
       {"kv=8 padding=3-8", "from 3 to 7"},
       {"kv=8 padding=1-2 mask=left", "need mask=given"},
       {"batch=2 kv=8 padding=1-2:none mask_shape=111k", "must start with b"},
       {"softcap=-1", "softcap must be positive"},
       {"sinks=2", "must be 0 or 1"},
       {"values=odd", "one of normal, huge"},
       {"q=65536 kv=65536", "2^28"}}));
  CHECK_THROWS_WITH(make_case(line), ContainsSubstring(cause));
}

TEST_CASE("the generator gives cases for a test of one's own") {
  const Case sample = GENERATE(take(8, torchlap::attention_cases(Layout::varlen)));
  const at::Tensor output =
      plan(*find_kernel("flash_varlen"), sample.problem)(sample.query, sample.key, sample.value);
  CHECK_THAT(output, CloseTo(sample));
  CHECK_THAT(output + 1e-3, !CloseTo(sample));
}

TEST_CASE("CloseTo names the worst element") {
  const at::Tensor expected = at::tensor({1.0F, 2.0F, NAN, 4.0F}).view({2, 2});
  const CloseTo matcher(expected);
  CHECK(matcher.match(expected.clone()));
  CHECK_FALSE(matcher.match(expected.flatten()));
  CHECK_FALSE(matcher.match(expected.nan_to_num(3)));
  CHECK_THAT(matcher.describe(), ContainsSubstring("element [1, 0] is 3 and should be nan"));
}
