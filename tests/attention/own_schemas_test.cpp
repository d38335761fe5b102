// Operators whose arguments are bound by their names.
#include "plugins/own_schemas.cpp"

#include "attention/binding/arguments.hpp"
#include "attention/conformance/suite.hpp"
#include "core/strings.hpp"
#include "support/catch.hpp"
#include "torchlap/run/backend.hpp"

namespace own_schemas_test {
namespace {

using namespace torchlap::attention;
namespace inside = torchlap::attention::detail;

const std::string kFlashParts = "+layout=bshd+align=bottom_right";

Conformance conformance_of(const std::string& name, std::vector<std::string> cases) {
  const torchlap::Backend backend = torchlap::parse_backend(name);
  return check_conformance(
      *backend.attention, {.cases = std::move(cases), .params = backend.params, .max_failures = 1});
}

/// A third of the suite's small fp32 cases.
std::vector<std::string> quick_suite(Layout layout, const Features& features) {
  const ConformanceOptions options{.support = {.dtypes = {at::kFloat}, .head_dims = {32}}};
  std::vector<std::string> lines;
  for (const auto& [spec, row] : inside::suite_of(layout, options, features)) {
    if (spec.dtype == at::kFloat && spec.scores() <= 1 << 14 && spec.input_elements() <= 1 << 16 &&
        torchlap::detail::stable_hash(inside::to_line(spec)) % 3 == 0) {
      lines.push_back(inside::to_line(spec));
    }
  }
  return lines;
}

at::Tensor output_of(const std::string& name, const std::string& line) {
  const Case call = make_case(line);
  return plan(*torchlap::parse_backend(name).attention, call.problem)(call.query, call.key,
                                                                      call.value);
}

}  // namespace

TEST_CASE("an operator of each form passes the conformance suite") {
  const auto [name, layouts] = GENERATE(table<std::string, std::vector<Layout>>(
      {{"own::plain", {Layout::bhsd}},
       {"own::into+tile=8", {Layout::bhsd}},
       {"own::sageattn+align=top_left", {Layout::bhsd}},
       {"own::efficient+layout=bshd", {Layout::bshd}},
       {"own::flash_attn_func" + kFlashParts, {Layout::bshd}},
       {"own::flash_attn_with_kvcache" + kFlashParts, {Layout::bshd, Layout::paged}},
       {"own::varlen_fwd+align=bottom_right", {Layout::varlen, Layout::paged}},
       {"own::fwd" + kFlashParts, {Layout::bshd, Layout::varlen, Layout::paged}},
       {"own::single_prefill_with_kv_cache+align=bottom_right", {Layout::varlen}}}));
  const Kernel kernel = *torchlap::parse_backend(name).attention;
  REQUIRE((kernel.layouts == layouts));
  std::vector<std::string> cases;
  for (const Layout layout : layouts) {
    std::ranges::move(quick_suite(layout, kernel.features), std::back_inserter(cases));
  }
  const Conformance result = conformance_of(name, cases);
  INFO(name << ": " << result.to_string());
  CHECK(result.failures.empty());
  CHECK(result.passed >= 5);
}

TEST_CASE("what an operator's arguments can say is computed, and not declined") {
  const std::string all = " causal=bottom_right window=3 scale=0.3 softcap=2";
  const std::string ragged = "batch=3 lengths=9:3:6 q_lengths=5:1:2 ";
  const auto [name, line] = GENERATE_COPY(table<std::string, std::string>(
      {{"own::plain", "q=1 causal=bottom_right window=9 scale=0.25"},
       {"own::either_layout+layout=bshd", "layout=bshd q=5"},
       {"own::into+tile=8", "q=5 causal=bottom_right window=3 mask=middle"},
       {"own::sageattn", "q=5 causal=top_left scale=0.3 log_sum_exp=1"},
       {"own::sageattn+layout=bshd", "layout=bshd q=9 causal=bottom_right log_sum_exp=1"},
       {"own::efficient+layout=bshd", "layout=bshd q=5 causal=bottom_right window=3"},
       {"own::efficient+layout=bshd", "layout=bshd q=5 causal=top_left mask=middle"},
       {"own::flash_attn_func" + kFlashParts, "layout=bshd q=5 dtype=bf16" + all},
       {"own::flash_attn_func" + kFlashParts, "layout=bshd q=5 causal=top_left window=3"},
       {"own::flash_attn_with_kvcache" + kFlashParts,
        "layout=paged page=4 q=2 batch=3 lengths=9:3:6 q_lengths=2:2:2 log_sum_exp=1" + all},
       {"own::varlen_fwd+align=bottom_right", ragged + "layout=varlen q=5 log_sum_exp=1" + all},
       {"own::varlen_fwd+align=bottom_right", ragged + "layout=paged page=4 q=5" + all},
       {"own::fwd" + kFlashParts, "layout=bshd batch=3 q=9 mask=middle log_sum_exp=1" + all},
       {"own::fwd" + kFlashParts, ragged + "layout=paged page=4 q=5 log_sum_exp=1" + all},
       {"own::single_prefill_with_kv_cache+align=bottom_right",
        ragged + "layout=varlen q=5" + all}}));
  const Conformance result = conformance_of(name, {"heads=4 group=2 kv=9 dim=16 " + line});
  INFO(name << ", " << line << ": " << result.to_string());
  CHECK(result.passed == 1);
}

TEST_CASE("libtorch's own CPU flash operator is bound by its names") {
  const Conformance result =
      conformance_of("aten::_scaled_dot_product_flash_attention_for_cpu+align=top_left",
                     {"heads=2 q=5 kv=9 causal=top_left scale=0.3 log_sum_exp=1",
                      "batch=2 heads=2 q=5 kv=9 mask=middle mask_type=additive"});
  INFO(result.to_string());
  CHECK(result.passed == 2);
}

TEST_CASE("what a schema has no argument for is declined") {
  const auto [name, line, reason] = GENERATE(table<std::string, std::string, std::string>(
      {{"own::plain", "batch=3 q=9 mask=middle", "no argument for a mask"},
       {"own::plain", "q=9 causal=top_left", "no argument for causal attention"},
       {"own::plain", "q=9 scale=0.3", "no argument for a scale"},
       {"own::plain", "q=9 softcap=2", "does not claim softcap"},
       {"own::plain", "q=9 log_sum_exp=1", "does not claim log_sum_exp"},
       {"own::fwd" + kFlashParts, "q=9 sinks=1", "does not claim sinks"},
       {"own::sageattn", "q=9 causal=top_left window=3", "no argument for a window"},
       {"own::sageattn", "q=5 causal=bottom_right", "its flag is taken as align=top_left"},
       {"own::flash_attn_func" + kFlashParts, "q=12 causal=top_left", "unequal lengths"},
       {"own::flash_attn_with_kvcache" + kFlashParts,
        "layout=paged batch=2 q=2 lengths=9:4 q_lengths=2:1", "different numbers of queries"}}));
  INFO(name << ", " << line);
  CHECK_THROWS_AS(output_of(name, "kv=9 " + line), torchlap::Unsupported);
  CHECK_THROWS_WITH(output_of(name, "kv=9 " + line), ContainsSubstring(reason));
}

TEST_CASE("a wrong layout or alignment fails, even where the shapes would fit") {
  const auto [name, line, words] = GENERATE(table<std::string, std::string, std::string>(
      {{"own::flash_attn_func", "heads=4 q=4 kv=4", "heads and tokens swapped"},
       {"own::plain+layout=bshd", "layout=bshd heads=2 q=9 kv=9", "heads and tokens swapped"},
       {"own::flash_attn_func+layout=bshd", "layout=bshd q=5 kv=9 causal=top_left",
        "aligned bottom-right"},
       {"own::flash_attn_func+layout=bshd+align=top_left", "layout=bshd q=9 kv=9",
        "means align=bottom_right"},
       {"own::varlen_fwd+align=top_left", "layout=varlen q=9 kv=9", "means align=bottom_right"},
       {"own::sageattn+align=bottom_right", "q=9 kv=9", "means align=top_left"}}));
  const Conformance result = conformance_of(name, {line});
  CHECK_FALSE(result.ok());
  CHECK_THAT(result.to_string(), ContainsSubstring(words));
}

TEST_CASE("a part or a schema that cannot be right is refused") {
  const auto [name, reason] = GENERATE(table<std::string, std::string>(
      {{"own::plain+layout=nhwc", "must be bhsd or bshd"},
       {"own::sageattn+align=left", "must be top_left or bottom_right"},
       {"own::varlen_fwd+layout=bhsd", "takes packed tokens"},
       {"own::into", "name the backend own::into+tile=VALUE"},
       {"own::quantized", "its argument 'query_scale'"}}));
  CHECK_THROWS_AS(output_of(name, "q=4 kv=4"), torchlap::InputError);
  CHECK_THROWS_WITH(output_of(name, "q=4 kv=4"), ContainsSubstring(reason));
}

TEST_CASE("the parts go to the operator, from its name or from a problem's parameters") {
  CHECK(torchlap::parse_backend("own::flash_attn_func" + kFlashParts).params.empty());
  CHECK(torchlap::parse_backend("own::plain+align=top_left").params.contains("align"));
  CHECK(torchlap::parse_backend("native+layout=nhwc").params.contains("layout"));
  const Conformance result = check_conformance(
      *find_kernel("own::flash_attn_func"),
      {.cases = {"heads=2 q=5 kv=9 causal=bottom_right"},
       .params = torchlap::Params().set("layout", "bshd").set("align", "bottom_right")});
  INFO(result.to_string());
  CHECK(result.passed == 1);
}

TEST_CASE("names are bound to values with no operator, and with no declared types") {
  const Signature signature{.name = "attend",
                            .arguments = {{"q"},
                                          {"k"},
                                          {"v"},
                                          {"softmax_scale"},
                                          {"is_causal", "int"},
                                          {"window_size"},
                                          {"tile", "int", c10::IValue(32)},
                                          {"stages", "int", c10::IValue(2)},
                                          {"slopes", "Tensor?"}},
                            .results = {Argument()}};
  const inside::Binding binding(signature);
  const std::vector<c10::IValue> values =
      inside::bind_arguments(binding, {.q_length = 9,
                                       .kv_length = 9,
                                       .head_dim = 16,
                                       .causal = Causal::top_left,
                                       .window = 3,
                                       .params = torchlap::Params().set("tile", "64")});
  REQUIRE(values.size() == 9);
  CHECK(values[3].toDouble() == 0.25);
  CHECK(values[4].toInt() == 1);
  CHECK(values[5].toIntVector() == inside::Indices{2, 0});
  CHECK(values[6].toInt() == 64);
  CHECK(values[7].toInt() == 2);
  CHECK(values[8].isNone());
}

}  // namespace own_schemas_test
