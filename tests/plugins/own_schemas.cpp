// Right kernels on the CPU, under the schemas that other projects give theirs.
#include <ATen/ATen.h>
#include <torch/library.h>

#include <cmath>
#include <limits>

#include "support/flash_stand_in.hpp"

namespace own {
namespace {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;

struct Options {
  std::optional<double> scale{};
  bool causal = false;
  bool bottom_right = false;
  /// Negative for all.
  std::int64_t keys_before = -1;
  double softcap = 0;
  MaybeTensor mask{};
  std::int64_t keys_after = -1;
};

struct Attended {
  Tensor output;
  /// [..., heads, q]
  Tensor sums;
};

/// Takes [..., length, heads, dim].
Attended attend(const Tensor& q, const Tensor& k, const Tensor& v, const Options& options) {
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  TORCH_CHECK(q.size(-2) % k.size(-2) == 0, "the heads of keys must divide those of queries");
  const auto wide = [&](const Tensor& input) {
    return input.to(at::promote_types(input.scalar_type(), at::kFloat))
        .repeat_interleave(q.size(-2) / input.size(-2), -2)
        .transpose(-3, -2);
  };
  Tensor scores = wide(q).matmul(wide(k).mT()) *
                  options.scale.value_or(1 / std::sqrt(static_cast<double>(q.size(-1))));
  if (options.softcap > 0) {
    scores = (scores / options.softcap).tanh() * options.softcap;
  }
  if (const MaybeTensor& mask = options.mask) {
    scores = mask->is_floating_point() ? scores + *mask
                                       : scores.masked_fill(mask->logical_not(), kHidden);
  }
  const std::int64_t diagonal = options.bottom_right ? k.size(-3) - q.size(-3) : 0;
  Tensor seen = stand_in::lower(q.size(-3), k.size(-3), options.causal ? diagonal : k.size(-3));
  if (options.keys_before >= 0) {
    seen = seen.triu(diagonal - options.keys_before);
  }
  if (options.keys_after >= 0) {
    seen = seen.tril(diagonal + options.keys_after);
  }
  scores = scores.masked_fill(seen.logical_not(), kHidden);
  const Tensor weights = scores.softmax(-1).masked_fill(scores.isneginf().all(-1, true), 0);
  // Pages before the window may have been freed.
  const Tensor values = wide(v).masked_fill(seen.any(0).logical_not().unsqueeze(1), 0);
  return {weights.matmul(values).transpose(-3, -2).to(q.scalar_type()),
          scores.logsumexp(-1).to(at::kFloat)};
}

Attended attend_heads_first(const Tensor& q, const Tensor& k, const Tensor& v,
                            const Options& options) {
  const Attended result = attend(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), options);
  return {result.output.transpose(1, 2), result.sums};
}

Tensor plain(const Tensor& q, const Tensor& k, const Tensor& v) {
  return attend_heads_first(q, k, v, {}).output;
}

Tensor either_layout(const Tensor& q, const Tensor& k, const Tensor& v, const std::string& layout) {
  return layout == "bshd" ? attend(q, k, v, Options()).output : plain(q, k, v);
}

void into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
          const MaybeTensor& mask, bool causal, std::int64_t tile) {
  TORCH_CHECK(tile > 0, "tile must be positive");
  TORCH_CHECK(!mask || !causal, "it takes a mask or the causal flag");
  out.copy_(attend_heads_first(q, k, v, {.causal = causal, .mask = mask}).output);
}

Tensor flash_attn_func(const Tensor& q, const Tensor& k, const Tensor& v, double dropout,
                       std::optional<double> scale, bool causal, at::IntArrayRef window,
                       double softcap, const MaybeTensor& slopes, bool /*deterministic*/,
                       bool return_probabilities) {
  TORCH_CHECK(dropout == 0 && !slopes && !return_probabilities, "only inference is written");
  TORCH_CHECK(window.size() == 2, "the window has two sides");
  return attend(q, k, v, {scale, causal, true, window[0], softcap, {}, window[1]}).output;
}

std::tuple<Tensor, Tensor> sageattn(const Tensor& q, const Tensor& k, const Tensor& v,
                                    const std::string& layout, bool causal,
                                    std::optional<double> scale, bool return_sums) {
  TORCH_CHECK(layout == "HND" || layout == "NHD", "unknown layout");
  const Attended result = (layout == "HND" ? attend_heads_first : attend)(q, k, v, {scale, causal});
  return {result.output, return_sums ? result.sums : at::empty({0})};
}

Tensor efficient(const Tensor& q, const Tensor& k, const Tensor& v, const MaybeTensor& bias,
                 double dropout, std::int64_t mask_type, std::optional<double> scale,
                 std::optional<std::int64_t> window) {
  TORCH_CHECK(dropout == 0, "only inference is written");
  TORCH_CHECK(!bias || (bias->scalar_type() == q.scalar_type() && bias->size(1) == q.size(2)),
              "the bias must have the query's dtype and heads");
  return attend(q, k, v, {scale, mask_type != 0, mask_type == 2, window.value_or(0) - 1, 0, bias})
      .output;
}

Tensor single_prefill(const Tensor& q, const Tensor& k, const Tensor& v, bool causal,
                      const std::string& layout, std::optional<double> scale,
                      std::int64_t window_left, std::optional<double> softcap) {
  TORCH_CHECK(q.dim() == 3 && layout == "NHD", "it takes one sequence, tokens first");
  return attend(q, k, v, {scale, causal, true, window_left, softcap.value_or(0)}).output;
}

/// The first of these arguments that the call has.
c10::IValue any_of(const stand_in::Arguments& call, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!call[name].isNone()) {
      return call[name];
    }
  }
  return {};
}

std::int64_t number_at(const c10::IValue& numbers, std::int64_t index) {
  TORCH_CHECK(numbers.toTensor().scalar_type() == at::kInt, "offsets and lengths must be int32");
  return numbers.toTensor()[index].item<std::int64_t>();
}

Tensor tokens_at(const Tensor& tokens, const c10::IValue& offsets, std::int64_t sequence) {
  return tokens.slice(0, number_at(offsets, sequence), number_at(offsets, sequence + 1));
}

/// One sequence of FlashAttention's keys or values, from a paged cache or from packed tokens.
Tensor cached_at(const stand_in::Arguments& call, const Tensor& cache, std::int64_t sequence) {
  const c10::IValue table = any_of(call, {"block_table", "page_table"});
  if (table.isNone()) {
    return tokens_at(cache, call["cu_seqlens_k"], sequence);
  }
  TORCH_CHECK(call["page_table"].isNone() || call["cu_seqlens_k"].isNone(),
              "a page table goes with no offsets of keys");
  const std::int64_t length = number_at(any_of(call, {"seqused_k", "cache_seqlens"}), sequence);
  const std::int64_t blocks = (length + cache.size(1) - 1) / cache.size(1);
  return cache.index_select(0, table.toTensor()[sequence].narrow(0, 0, blocks))
      .flatten(0, 1)
      .narrow(0, 0, length);
}

Attended flash_in_any_form(const stand_in::Arguments& call) {
  const c10::IValue window = any_of(call, {"window_size", "window_size_left"});
  const Options options{
      call["softmax_scale"].toOptional<double>(),
      any_of(call, {"causal", "is_causal"}).toBool(),
      true,
      window.isInt() ? window.toInt() : window.toIntVector().at(0),
      call["softcap"].toDouble(),
      {},
      window.isInt() ? call["window_size_right"].toInt() : window.toIntVector().at(1)};
  const Tensor q = call.tensor(0);
  const c10::IValue offsets = call["cu_seqlens_q"];
  const bool packed = !offsets.isNone();
  TORCH_CHECK(q.dim() == (packed ? 3 : 4), "wrong number of dimensions");
  if (!packed && call["block_table"].isNone()) {
    return attend(q, call.tensor(1), call.tensor(2), options);
  }
  const std::int64_t batch = packed ? offsets.toTensor().size(0) - 1 : q.size(0);
  std::vector<Tensor> outputs(batch);
  std::vector<Tensor> sums(batch);
  for (std::int64_t i = 0; i < batch; ++i) {
    const Tensor queries = packed ? tokens_at(q, offsets, i) : q[i];
    TORCH_CHECK(!packed || queries.size(0) <= call["max_seqlen_q"].toInt(),
                "a sequence is longer than the longest");
    const Attended one = attend(queries, cached_at(call, call.tensor(1), i),
                                cached_at(call, call.tensor(2), i), options);
    outputs[i] = one.output;
    sums[i] = one.sums;
  }
  return packed ? Attended{at::cat(outputs), at::cat(sums, 1)}
                : Attended{at::stack(outputs), at::stack(sums)};
}

void flash(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const Attended result = flash_in_any_form(stand_in::Arguments(handle, stack));
  const std::size_t results = handle.schema().returns().size();
  if (results == 1) {
    stack->emplace_back(std::vector{result.output, result.sums});
    return;
  }
  stack->emplace_back(result.output);
  for (std::size_t i = 1; i < results; ++i) {
    stack->emplace_back(i == 1 ? result.sums : at::empty({0}));
  }
}

void define_flash(torch::Library& library, const std::string& schema) {
  library.def(schema.c_str());
  library.impl(
      schema.substr(0, schema.find('(')).c_str(),
      torch::dispatch(c10::DispatchKey::CPU, torch::CppFunction::makeFromBoxedFunction<&flash>()));
}

}  // namespace
}  // namespace own

TORCH_LIBRARY(own, library) {
  library.def("plain(Tensor q, Tensor k, Tensor v) -> Tensor", &own::plain);
  library.def("either_layout(Tensor q, Tensor k, Tensor v, str layout=\"bhsd\") -> Tensor",
              &own::either_layout);
  library.def(
      "into(Tensor(a!) out, Tensor query, Tensor key, Tensor value, Tensor? attn_mask, bool "
      "is_causal, int tile) -> ()",
      &own::into);
  // FlashAttention 2's function.
  library.def(
      "flash_attn_func(Tensor q, Tensor k, Tensor v, float dropout_p=0.0, float? "
      "softmax_scale=None, bool causal=False, int[] window_size=[-1, -1], float softcap=0.0, "
      "Tensor? alibi_slopes=None, bool deterministic=False, bool return_attn_probs=False) -> "
      "Tensor",
      &own::flash_attn_func);
  own::define_flash(
      library,
      "flash_attn_with_kvcache(Tensor q, Tensor k_cache, Tensor v_cache, Tensor? k=None, Tensor? "
      "v=None, Tensor? cache_seqlens=None, Tensor? block_table=None, float? softmax_scale=None, "
      "bool causal=False, int[] window_size=[-1, -1], float softcap=0.0, int num_splits=0, bool "
      "return_softmax_lse=False) -> (Tensor, Tensor)");
  // vLLM's build of FlashAttention 2.
  own::define_flash(
      library,
      "varlen_fwd(Tensor! q, Tensor k, Tensor v, Tensor!? out, Tensor cu_seqlens_q, Tensor "
      "cu_seqlens_k, Tensor? seqused_k, Tensor? leftpad_k, Tensor? block_table, Tensor? "
      "alibi_slopes, int max_seqlen_q, int max_seqlen_k, float p_dropout, float softmax_scale, "
      "bool zero_tensors, bool is_causal, int window_size_left, int window_size_right, float "
      "softcap, bool return_softmax, int num_splits, Generator? gen) -> Tensor[]");
  // FlashAttention 3, without most of the arguments that stay None.
  own::define_flash(
      library,
      "fwd(Tensor q, Tensor k, Tensor v, Tensor(k_new!)? k_new=None, Tensor(out!)? out=None, "
      "Tensor? cu_seqlens_q=None, Tensor? cu_seqlens_k=None, Tensor? seqused_k=None, int? "
      "max_seqlen_q=None, int? max_seqlen_k=None, Tensor? page_table=None, float? "
      "softmax_scale=None, bool is_causal=False, int window_size_left=-1, int "
      "window_size_right=-1, float softcap=0.0, int num_splits=0, bool? pack_gqa=None) -> "
      "(Tensor(out!), Tensor, Tensor, Tensor)");
  library.def(
      "sageattn(Tensor q, Tensor k, Tensor v, str tensor_layout=\"HND\", bool is_causal=False, "
      "float? sm_scale=None, bool return_lse=False) -> (Tensor, Tensor)",
      &own::sageattn);
  // xformers' names.
  library.def(
      "efficient(Tensor query, Tensor key, Tensor value, Tensor? attn_bias, float dropout_p, int "
      "custom_mask_type, float? scale, int? window_size) -> Tensor",
      &own::efficient);
  // FlashInfer's.
  library.def(
      "single_prefill_with_kv_cache(Tensor q, Tensor k, Tensor v, bool causal=False, str "
      "kv_layout=\"NHD\", float? sm_scale=None, int window_left=-1, float? logits_soft_cap=None) "
      "-> Tensor",
      &own::single_prefill);
  // SageAttention's inner operator, whose inputs are already quantized.
  library.def(
      "quantized(Tensor query, Tensor key, Tensor value, Tensor! output, Tensor query_scale, "
      "Tensor key_scale, int tensor_layout, int is_causal, float sm_scale, int return_lse) -> "
      "Tensor");
}
