// Each kernel here has a fault that was reported in a real one. It is modelled on the cause where
// the report names one, and otherwise on the symptom. The default suite must find it at every seed.
#include <bit>
#include <map>

#include "conformance/faulty.hpp"
#include "torchlap/timing/device.hpp"

namespace faulty {
namespace {

struct Reported {
  /// The repository, and the number of the issue or pull request.
  std::string source;
  std::string fault;
  /// The only one that the kernel claims.
  at::ScalarType dtype;
  /// To save time, only the suite's cases with this in their line are run.
  std::string where;
  Kernel kernel;
};

std::vector<Reported> narrow_numbers() {
  return {
      {"ggml-org/llama.cpp#18614", "overflows its fp16 sums of values, though it scales them down",
       at::kHalf, "values=",
       misbehaving(Online{.sums = [](const Tensor& x) { return 8 * in_half_range(x / 8); }})},
      {"ggml-org/llama.cpp#20589", "overflows its fp16 products of queries and keys", at::kHalf,
       "logits=huge", misbehaving([](Call& c) {
         return output_of(c,
                          in_half_range(products_of(c)) * scale_of(c.problem) + bias_of(c.problem));
       })},
      {"ggml-org/llama.cpp#24389", "keeps the softmax's running total in fp16", at::kHalf,
       "kv=70001", misbehaving(Online{.totals = in_half})},
      {"thu-ml/SageAttention#93", "adds bf16 values up in fp16", at::kBFloat16, "values=huge",
       misbehaving(Online{.sums = in_half})},
      {"flashinfer-ai/flashinfer#4267", "starts its running maximum at -50000", at::kBFloat16,
       "logits=huge", misbehaving(Online{.first_peak = -5e4})},
      {"Dao-AILab/flash-attention#2713", "lets weights saturate while it puts off a rescale",
       at::kBFloat16, "logits=rising",
       misbehaving(Online{.lag = 8, .weights = [](const Tensor& x) { return x.clamp_max(448); }})},
      {"pytorch/pytorch#110213", "gives NaN where a row's mask is all the lowest value", at::kFloat,
       "mask_type=lowest", misbehaving([](Call& c) {
         const Tensor peak = scores_of(c).amax(3, true);
         return c.run().masked_fill(peak.isfinite().logical_and((peak * M_LOG2E).isinf()), NAN);
       })},
      {"ROCm/aiter#4289", "divides a channel of zeros by its largest value", at::kBFloat16,
       "values=sparse", misbehaving([](Call& c) {
         const Tensor sizes = c.v.abs().amax(2, true);
         c.v = c.v * (sizes / sizes.clone());
         return c.run();
       })},
  };
}

std::vector<Reported> tiles_and_splits() {
  return {
      {"pytorch/pytorch#127055", "gives NaN after a first tile that is all hidden", at::kFloat,
       "window=", misbehaving(Online{.guards_empty_tiles = false})},
      {"vllm-project/vllm#39148", "gives NaN when it merges two splits that see no key",
       at::kBFloat16, "window=", misbehaving([](Call& c) { return split_keys(c, false); })},
      {"Dao-AILab/flash-attention#1647", "mixes heads up when it decodes in more than 16 splits",
       at::kBFloat16, "kv=4099", misbehaving([](Call& c) {
         const bool fails = c.q.size(2) == 1 && c.k.size(2) > 4096 && group_of(c.problem) > 1;
         return fails ? c.run().flip(1) : c.run();
       })},
      {"Dao-AILab/flash-attention#1217", "merges splits as if all sequences had as many queries",
       at::kHalf, "kv=700 ",
       misbehaving(
           [](Call& c) {
             const Problem& p = c.problem;
             const bool fails = p.kv_length > 512 && p.q_offsets.back() != p.batch * p.q_length;
             return fails ? c.run().roll(1, 0) : c.run();
           },
           Layout::paged)},
      {"pytorch/pytorch#169222", "reads the last tile of 32 keys whole when it decodes", at::kHalf,
       " q=1 ", misbehaving([](Call& c) {
         const Problem& p = c.problem;
         if (p.q_length > 8 || p.causal != Causal::none || p.mask.defined() || p.kv_length < 32) {
           return c.run();
         }
         Problem padded = p;
         padded.kv_length = (p.kv_length + 31) / 32 * 32;
         const std::vector<std::int64_t> tail{0, 0, 0, padded.kv_length - p.kv_length};
         return right(padded)(c.q, at::constant_pad_nd(c.k, tail), at::constant_pad_nd(c.v, tail));
       })},
      {"pytorch/pytorch#195910", "applies one causal limit to each four queries", at::kBFloat16,
       "causal=", misplacing([](const Problem& p) { return own_keys(p).bitwise_or(3); })},
      {"flashinfer-ai/flashinfer#4972", "starts the window too early in the first tile of queries",
       at::kHalf, "window=", misreading([](Problem& p) {
         if (p.window > 0 && p.q_length > 32 && p.q_length < p.kv_length && !p.mask.defined()) {
           const Tensor first = (own_keys(p) - p.window + 1).div(16, "floor") * 16;
           p.mask = at::arange(p.kv_length).ge(first).view({1, 1, p.q_length, -1});
           p.window = 0;
         }
       })},
      {"flashinfer-ai/flashinfer#3864", "gets one row wrong with 8 queries and a window",
       at::kBFloat16, " q=8 ", misplacing([](const Problem& p) {
         const Tensor own = own_keys(p);
         own[p.q_length - 1].sub_(p.q_length == 8 && p.window > 0 && p.window < p.kv_length ? 1
                                                                                            : 0);
         return own;
       })},
  };
}

std::vector<Reported> heads_and_pages() {
  return {
      {"pytorch/pytorch#186434", "mixes sequences up when it takes a group's heads as rows",
       at::kBFloat16, "group=", misbehaving([](Call& c) {
         const Tensor output = c.run();
         return c.q.size(2) == 1 && group_of(c.problem) > 1
                    ? output.transpose(0, 1).reshape(output.sizes())
                    : output;
       })},
      {"ggml-org/llama.cpp#19115", "rounds a group of more than 4 heads up to a power of two",
       at::kHalf, "group=", misbehaving([](Call& c) {
         const auto group = static_cast<std::uint64_t>(group_of(c.problem));
         const auto padded = static_cast<std::int64_t>(group > 4 ? std::bit_ceil(group) : group);
         const Tensor heads = at::arange(c.problem.heads).div(padded, "floor");
         Problem full = c.problem;
         full.kv_heads = full.heads;
         return right(full)(c.q, c.k.index_select(1, heads), c.v.index_select(1, heads));
       })},
      {"Dao-AILab/flash-attention#2528", "divides a query's position by the group's size",
       at::kBFloat16, "group=", misplacing([](const Problem& p) {
         const Tensor rows = at::arange(p.q_length).unsqueeze(1);
         return own_keys(p) - rows + rows.div(group_of(p), "floor");
       })},
      {"Dao-AILab/flash-attention#2368", "loads paged values of 128 with the keys' size of 192",
       at::kBFloat16, "value_dim=",
       misbehaving(
           [](Call& c) {
             c.v = c.k.size(3) == 192 && c.v.size(3) == 128 ? c.v.roll(64, 3) : c.v;
             return c.run();
           },
           Layout::paged)},
      {"flashinfer-ai/flashinfer#4347", "wraps round within pages of more than 128 keys", at::kHalf,
       "page=256",
       misbehaving(
           [](Call& c) {
             c.k = c.k.index_select(1, at::arange(c.k.size(1)).remainder(128));
             return c.run();
           },
           Layout::paged)},
  };
}

std::vector<Reported> offsets_and_strides() {
  return {
      {"facebookresearch/xformers#719", "keeps a query's position in 16 bits", at::kFloat,
       "q=70001", misbehaving([](Call& c) {
         return c.run().masked_fill(at::arange(c.q.size(2)).gt(32767).unsqueeze(1), NAN);
       })},
      // There an integer wraps at 2^32. A float goes wrong in the same way from 2^24.
      {"pytorch/pytorch#187225", "finds a row of the mask by an offset that is too narrow",
       at::kBFloat16, "q=4141", misreading_mask([](const Tensor& mask) {
         const Tensor starts = at::arange(mask.numel() / mask.size(3)) * mask.size(3);
         const Tensor read = starts.to(at::kFloat).to(at::kLong).minimum(starts.max());
         return mask.flatten().unfold(0, mask.size(3), 1).index_select(0, read).view(mask.sizes());
       })},
      {"pytorch/pytorch#184180", "steps through a mask that has no heads by head and sequence",
       at::kFloat, "mask=", misreading([](Problem& p) {
         if (p.mask.defined() && p.mask.size(1) == 1 && p.q_length <= 8) {
           const Tensor rows = at::arange(p.batch * p.heads).remainder(p.mask.size(0));
           p.mask = p.mask.select(1, 0).index_select(0, rows).unflatten(0, {p.batch, p.heads});
         }
       })},
      {"pytorch/pytorch#191937", "loses the one key of a last tile, under a mask and a stride of 0",
       at::kBFloat16, "view=expanded", misbehaving([](Call& c) {
         const std::int64_t keys = c.k.size(2);
         if (c.k.stride(1) == 0 && keys % 32 == 1 && c.problem.mask.defined()) {
           c.k = c.k * at::arange(keys).lt(keys - 1).unsqueeze(1);
         }
         return c.run();
       })},
      {"flashinfer-ai/flashinfer#3800", "starts the queries of sequence b at token b",
       at::kBFloat16, "batch=2",
       misbehaving(
           [](Call& c) {
             const Tensor tokens = c.q.flatten(0, 1);
             const Tensor read = at::arange(c.q.size(0)).unsqueeze(1) + at::arange(c.q.size(1));
             c.q = tokens.index_select(0, read.flatten()).view(c.q.sizes());
             return c.run();
           },
           Layout::bshd)},
  };
}

std::vector<Reported> kept_state() {
  using Sizes = std::vector<std::int64_t>;
  return {
      {"flashinfer-ai/flashinfer#4146", "keeps the keys' strides in a plan that it finds by shape",
       at::kHalf, "q=37 kv=37 dim=64",
       misbehaving([plans = std::make_shared<std::map<Sizes, Sizes>>()](Call& c) {
         const auto plan = plans->try_emplace(c.k.sizes().vec(), c.k.strides().vec()).first;
         c.k = c.k.as_strided(c.k.sizes(), plan->second);
         return c.run();
       })},
      {"flashinfer-ai/flashinfer#1046", "multiplies what an earlier call left behind by zero",
       at::kHalf, "batch=2", misbehaving([](Call& c) {
         const Tensor output = c.run();
         const Tensor left = std::exchange(c.state, output);
         return left.defined() ? output + 0 * left : output;
       })},
      {"thu-ml/SageAttention#401", "takes the mean out of the caller's keys", at::kBFloat16,
       "batch=2", misbehaving([](Call& c) {
         const Tensor output = c.run();
         c.k.sub_(c.k.mean(2, true));
         return output;
       })},
  };
}

/// `cap` is given the scaled products and the mask.
Kernel capping(const std::function<Tensor(const Tensor&, const Tensor&, double)>& cap) {
  return claiming({.softcap = true}, misbehaving([cap](Call& c) {
                    const Problem& p = c.problem;
                    return p.softcap > 0 ? output_of(c, cap(products_of(c) * scale_of(p),
                                                            bias_of(p), p.softcap))
                                         : c.run();
                  }));
}

Kernel changing_sums(const std::function<Tensor(const Call&, const Tensor&)>& change) {
  return claiming({.log_sum_exp = true}, misbehaving([change](Call& c) {
                    const Tensor output = c.run();
                    if (const Tensor& sums = c.problem.log_sum_exp; sums.defined()) {
                      sums.copy_(change(c, sums.clone()));
                    }
                    return output;
                  }));
}

std::vector<Reported> wrong_features() {
  return {
      {"flashinfer-ai/flashinfer#350", "caps the scores after the mask", at::kHalf,
       "softcap=", capping([](const Tensor& s, const Tensor& bias, double cap) {
         return ((s + bias) / cap).tanh() * cap;
       })},
      {"vllm-project/vllm#56578", "takes tanh as a ratio of terms that overflow", at::kBFloat16,
       "softcap=", capping([](const Tensor& s, const Tensor& bias, double cap) {
         return (s / cap).sinh() / (s / cap).cosh() * cap + bias;
       })},
      {"Dao-AILab/flash-attention#2396", "multiplies tanh by the score and not by the cap",
       at::kBFloat16, "softcap=", capping([](const Tensor& s, const Tensor& bias, double cap) {
         return (s / cap).tanh() * (s / cap) + bias;
       })},
      {"vllm-project/vllm#52148", "applies sinks only when it decodes", at::kBFloat16,
       "sinks=", claiming({.sinks = true}, misreading([](Problem& p) {
                            p.sinks = p.q_length == 1 ? p.sinks : Tensor();
                          }))},
      {"ROCm/rocm-libraries#12227", "counts the sink twice when its first split sees no key",
       at::kBFloat16, "sinks=", claiming({.sinks = true}, misreading([](Problem& p) {
                                           if (p.sinks.defined() && p.window > 0 &&
                                               p.kv_length - p.q_length - p.window > 128) {
                                             p.sinks = p.sinks + M_LN2;
                                           }
                                         }))},
      {"vllm-project/vllm#28840", "gives the log-sum-exp in base 2", at::kBFloat16, "log_sum_exp=",
       changing_sums([](const Call&, const Tensor& sums) { return sums * M_LOG2E; })},
      {"vllm-project/flash-attention#87", "transposes the log-sum-exp when groups decode in splits",
       at::kHalf, "log_sum_exp=", changing_sums([](const Call& c, const Tensor& sums) {
         const bool fails = c.q.size(2) == 1 && group_of(c.problem) > 1 && c.k.size(2) > 512;
         return fails ? sums.transpose(0, 1).reshape(sums.sizes()) : sums;
       })},
      {"ROCm/aiter#3334", "leaves the keys' mean out of the log-sum-exp", at::kBFloat16,
       "log_sum_exp=", changing_sums([](const Call& c, const Tensor& sums) {
         return sums - products_of(c).mean(3) * scale_of(c.problem);
       })},
  };
}

void check_bugs_are_caught(std::uint64_t seed) {
  for (const auto list : {narrow_numbers, tiles_and_splits, heads_and_pages, offsets_and_strides,
                          kept_state, wrong_features}) {
    for (const Reported& bug : list()) {
      INFO(bug.source << ": a kernel that " << bug.fault << ", at seed " << seed);
      // One that throws would be a mistake in this file.
      CHECK_THAT(failed_check(bug.kernel, bug.dtype, bug.where, seed),
                 !Catch::Matchers::Equals("none") && !Catch::Matchers::Equals("exception"));
    }
  }
}

}  // namespace

TEST_CASE("reported bugs are caught") { check_bugs_are_caught(0); }

TEST_CASE("reported bugs are caught at 20 more seeds", "[.][seeds]") {
  check_bugs_are_caught(GENERATE(range(1, 21)));
}

// thu-ml/SageAttention#390
TEST_CASE("a token's offset in 32 bits is caught by the large cases", "[large]") {
  if (torchlap::available_memory(at::kCPU) < std::int64_t{12} << 30U) {
    SKIP("it needs 12 GiB of free memory");
  }
  const Kernel kernel = misbehaving([](Call& c) {
    const Tensor offsets = at::arange(c.k.size(2)) * c.k.stride(2);
    c.k = c.k * offsets.le(std::numeric_limits<std::int32_t>::max()).unsqueeze(1);
    return c.run();
  });
  const Support few{
      .dtypes = {at::kHalf}, .head_dims = {32}, .masks = false, .long_sequences = false};
  const Conformance result =
      check_conformance(kernel, {.support = few, .max_failures = 1, .large = true});
  REQUIRE(result.failures.size() == 1);
  CHECK_THAT(result.failures[0].found, ContainsSubstring("view=far"));
  CHECK_THAT("flash", torchlap::Conforms({.cases = {result.failures[0].found}, .large = true}));
}

TEST_CASE("a mask's offset in 32 bits is caught by the large cases", "[.][huge]") {
  if (torchlap::available_memory(at::kCPU) < std::int64_t{17} << 30U) {
    SKIP("it needs 17 GiB of free memory");
  }
  const Kernel kernel =
      sdpa_kernel("32 bits", [](const Tensor& q, const Tensor& k, const Tensor& v,
                                const std::optional<Tensor>& mask, const auto&... rest) {
        if (!mask || mask->numel() <= std::numeric_limits<std::int32_t>::max()) {
          return at::scaled_dot_product_attention(q, k, v, mask, rest...);
        }
        constexpr std::int64_t kRows = 64;
        std::vector<Tensor> parts;
        for (std::int64_t row = 0; row < q.size(2); row += kRows) {
          const Tensor queries = q.slice(2, row, row + kRows);
          const std::int64_t offset = row * k.size(2) & std::numeric_limits<std::int32_t>::max();
          const Tensor rows = mask->flatten().narrow(0, offset, queries.size(2) * k.size(2));
          parts.push_back(
              at::scaled_dot_product_attention(queries, k, v, rows.view({-1, k.size(2)}), rest...));
        }
        return at::cat(parts, 2);
      });
  const Support few{.dtypes = {at::kFloat}, .head_dims = {32}, .strided = false};
  const Conformance result =
      check_conformance(kernel, {.support = few, .max_failures = 1, .large = true});
  REQUIRE(result.failures.size() == 1);
  CHECK(result.failures[0].check == "values");
  CHECK_THAT(result.failures[0].found, ContainsSubstring("q=46"));
}

}  // namespace faulty
