#include "attention/cases/capture.hpp"

#include "attention/cases/saved_call.hpp"
#include "core/files.hpp"
#include "support/catch.hpp"
#include "tensors/safetensors_file.hpp"
#include "torchlap/catch2/conforms.hpp"

namespace {

using namespace torchlap::attention;
namespace inside = torchlap::attention::detail;
using at::Tensor;

/// Captures the problem, and holds the line's problem against it on the line's values.
std::string replayed_line(const Problem& problem) {
  const inside::Capture captured = inside::capture(problem);
  INFO(captured.line());
  CHECK(captured.lost.empty());
  const Case replay = make_case(captured.line());
  CHECK_THAT(plan(*find_kernel("math"), problem)(replay.query, replay.key, replay.value),
             torchlap::CloseTo(replay));
  CHECK(flops(replay.problem) == flops(problem));
  return captured.line();
}

Problem with_mask(const Tensor& mask, std::int64_t queries = 8) {
  return {.batch = 2,
          .heads = 2,
          .kv_heads = 2,
          .q_length = queries,
          .kv_length = 8,
          .head_dim = 16,
          .mask = mask};
}

/// [2, 1, 1, 8], with the second sequence's keys from `first` up to `last` hidden.
Tensor hiding(std::int64_t first, std::int64_t last) {
  const Tensor mask = at::ones({2, 1, 1, 8}, at::kBool);
  mask[1].slice(2, first, last).fill_(false);
  return mask;
}

}  // namespace

TEST_CASE("a capture keeps the window, scale, value size and softcap") {
  Problem problem = with_mask({});
  problem.causal = Causal::top_left;
  problem.window = 3;
  problem.scale = 0.1;
  problem.value_dim = 4;
  problem.softcap = 1.5;
  CHECK(replayed_line(problem) ==
        "attention batch=2 heads=2 q=8 kv=8 dim=16 value_dim=4 causal=top_left dtype=fp32 "
        "window=3 scale=0.1 softcap=1.5");
}

TEST_CASE("a capture keeps padding where it is") {
  CHECK_THAT(replayed_line(with_mask(hiding(5, 8))), ContainsSubstring("lengths=8:5"));
  CHECK_THAT(replayed_line(with_mask(hiding(0, 3))), ContainsSubstring(" padding=none:0-2"));
  Problem middle = with_mask(hiding(2, 4).logical_and(hiding(6, 7)));
  middle.query_mask = middle.mask.view({2, 8});
  CHECK_THAT(replayed_line(middle),
             ContainsSubstring(" padding=none:2-3/6-6 q_padding=none:2-3/6-6"));
}

TEST_CASE("a capture finds causality and a window in a mask, and replays them as a mask") {
  const Tensor all = at::ones({8, 8}, at::kBool);
  const Tensor sliding = hiding(0, 3).logical_and(all.tril().triu(-3));
  const Tensor lowest =
      at::zeros(sliding.sizes())
          .masked_fill(sliding.logical_not(), std::numeric_limits<float>::lowest());
  const std::string line = replayed_line(with_mask(lowest));
  CHECK_THAT(line, ContainsSubstring("causal=top_left dtype=fp32 window=4 mask=given "
                                     "mask_type=lowest mask_shape=b1qk padding=none:0-2"));
  CHECK(make_case(line).problem.mask.equal(lowest));
  CHECK(make_case(line).problem.causal == Causal::none);
  CHECK_THAT(replayed_line(with_mask(all.tril().slice(0, 5).view({1, 1, 3, 8}), 3)),
             ContainsSubstring("causal=bottom_right dtype=fp32 mask=given"));
}

TEST_CASE("a capture says what it loses") {
  const auto line_of = [](const char* line) {
    return inside::capture(make_case(line).problem).line();
  };
  CHECK_THAT(line_of("q=8 kv=8 mask=left mask_type=bias"),
             ContainsSubstring("# lost: the mask's bias"));
  CHECK_THAT(line_of("q=8 kv=8 mask=random mask_shape=b1qk"),
             ContainsSubstring("# lost: the mask hides more"));
  CHECK_THAT(line_of("heads=4 q=8 kv=32 mask=random mask_shape=bh1k"),
             ContainsSubstring("# lost: the mask differs between heads"));
  CHECK(make_case(line_of("q=8 kv=8 mask=left mask_type=bias")).problem.mask.defined());
}

TEST_CASE("a saved call comes back with its values, strides and problem") {
  const std::string line = GENERATE(
      "dtype=bf16 view=packed causal=1 window=3 scale=0.3 mask=middle mask_type=bias "
      "mask_view=expanded",
      "layout=bshd view=expanded_heads padding=1-2:none q_padding=none:0-1 value_dim=4",
      "layout=varlen dtype=fp16 softcap=2 sinks=1 log_sum_exp=1",
      "layout=paged page=4 view=sliced");
  const Case call = make_case("batch=2 heads=4 group=2 q=5 kv=9 dim=8 " + line);
  const torchlap::detail::TemporaryFolder folder;
  const std::string path = folder.path() / "My Calls" / "One.safetensors";
  save_call(path, call.problem, call.query, call.key, call.value);
  const Case replay = make_case(path);
  CHECK(inside::describe(replay.problem) == inside::describe(call.problem));
  CHECK(replay.expected.equal(call.expected));
  CHECK(replay.query.strides() == call.query.strides());
  CHECK(replay.key.strides() == call.key.strides());
  CHECK_THAT("math", torchlap::Conforms({.cases = {path}}));
}

TEST_CASE("a saved call repeats a fault that only its values show") {
  const Kernel clipping = sdpa_kernel("clipping", [](const Tensor& q, const auto&... rest) {
    return at::scaled_dot_product_attention(q, rest...).clamp(-100, 100);
  });
  const Case call = make_case("q=4 kv=4");
  const torchlap::detail::TemporaryFolder folder;
  const std::string path = folder.path() / "call.safetensors";
  save_call(path, call.problem, call.query, call.key, call.value * 1000);
  CHECK(check_conformance(clipping, {.cases = {inside::capture(call.problem).line()}}).ok());
  const Conformance result = check_conformance(clipping, {.cases = {path}});
  REQUIRE(result.failures.size() == 1);
  CHECK(result.failures[0].shrunk == path);
  CHECK_THAT("flash_varlen", torchlap::Conforms({.cases = {path}}));
}

TEST_CASE("a saved call is skipped for strides that are not claimed, and hides no mask") {
  const Case call = make_case("heads=2 q=8 kv=64 view=transposed");
  Problem problem = call.problem;
  problem.mask = at::zeros({1, 1, 1, 64}).index_fill_(3, at::tensor({5}, at::kLong), -1e7);
  const torchlap::detail::TemporaryFolder folder;
  const std::string path = folder.path() / "call.safetensors";
  save_call(path, problem, call.query, call.key, call.value);
  const Kernel unmasked = sdpa_kernel(
      "unmasked", [](const Tensor& q, const Tensor& k, const Tensor& v, const auto&...) {
        return at::scaled_dot_product_attention(q, k, v);
      });
  CHECK(check_conformance(unmasked, {.cases = {path}}).failures.size() == 1);
  CHECK(check_conformance(unmasked, {.support = {.strided = false}, .cases = {path}})
            .failures.empty());

  torchlap::detail::write_safetensors(path,
                                      {{"query", call.query},
                                       {"key", call.key},
                                       {"value", call.value},
                                       {"attn_mask", problem.mask}},
                                      {});
  CHECK_THROWS_WITH(make_case(path), ContainsSubstring("the tensor 'attn_mask' is not one of"));
}

TEST_CASE("a bad saved call is refused with its cause") {
  using torchlap::detail::NamedTensors;
  using torchlap::detail::StoredMetadata;
  const torchlap::detail::TemporaryFolder folder;
  const std::string path = folder.path() / "call.safetensors";
  const auto read = [&](NamedTensors tensors, const StoredMetadata& settings) {
    for (const char* name : {"query", "key", "value"}) {
      tensors.try_emplace(name, at::randn({1, 2, 3, 4}));
    }
    torchlap::detail::write_safetensors(path, tensors, settings);
    return make_case(path);
  };
  CHECK_THROWS_WITH(make_case(path), ContainsSubstring(path));
  CHECK(read({}, {}).problem.heads == 2);
  CHECK_THROWS_WITH(read({{"key", at::zeros({3})}}, {}),
                    ContainsSubstring(path + ": the call needs a tensor 'key'"));
  CHECK_THROWS_WITH(read({{"value", at::zeros({1, 2, 5, 4})}}, {}),
                    ContainsSubstring("the value is"));
  CHECK_THROWS_WITH(read({}, {{"causal", "yes"}}), ContainsSubstring("causal is 'yes'"));
  CHECK_THROWS_WITH(read({}, {{"key_strides", "0:0:4:1"}}), ContainsSubstring("in one place"));
  CHECK_THROWS_WITH(read({}, {{"key_strides", "1:1099511627776:1:1"}}),
                    ContainsSubstring("more memory"));
  CHECK_THROWS_WITH(read({{"query", at::zeros({1, 3, 4})},
                          {"q_offsets", at::tensor({0, 1})},
                          {"kv_offsets", at::tensor({0, 2})},
                          {"block_table", at::ones({1, 1}, at::kInt)}},
                         {{"layout", "paged"}}),
                    ContainsSubstring("names a block"));
}
