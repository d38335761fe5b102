#include "attention/kernels/flash_call.hpp"

#include <ATen/ATen.h>

#include "attention/adapters.hpp"
#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"
#include "timing/device_ops.hpp"

namespace torchlap::attention::detail {
namespace {

Attend plan_dense_flash(const Problem& bhsd, const FlashOperator& flash) {
  FlashCall call = flash_call_of(bhsd);
  if (has_effect(bhsd.mask)) {
    throw Unsupported("FlashAttention takes no mask; its varlen form packs the tokens instead");
  }
  if (bhsd.causal == Causal::top_left) {
    if (bhsd.q_length > bhsd.kv_length) {
      throw Unsupported("FlashAttention cannot align more queries than keys top-left");
    }
    // No query sees the later keys, and without them the two alignments agree.
    call.kv_length = bhsd.q_length;
  }
  return [keys = call.kv_length, attend = flash.bind(call)](
             const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    const auto bshd = [&](const at::Tensor& cache) {
      return cache.narrow(2, 0, keys).transpose(1, 2);
    };
    return attend(q.transpose(1, 2), bshd(k), bshd(v)).transpose(1, 2);
  };
}

void add_block_table(const Problem& paged, FlashCall& call) {
  const at::Tensor table = paged.block_table.to(at::kInt).contiguous();
  call.block_table =
      table.is_cpu() ? torchlap::detail::ops_for(paged.device).upload(table, paged.device) : table;
  Indices lengths(paged.batch);
  for (std::int64_t i = 0; i < paged.batch; ++i) {
    lengths[i] = length_at(paged.kv_offsets, i);
  }
  call.kv_lengths = upload(lengths, paged.device, at::kInt);
}

void add_offsets(const Problem& varlen, FlashCall& call) {
  // Given a longest query of 1, FlashAttention takes it that no sequence has none.
  if (varlen.q_offsets.back() != varlen.batch) {
    call.q_length = std::max<std::int64_t>(call.q_length, 2);
  }
  call.q_offsets = upload(varlen.q_offsets, varlen.device, at::kInt);
  // torch's varlen_attn chooses cuDNN for a causal call only if the two are one tensor.
  call.kv_offsets = varlen.kv_offsets == varlen.q_offsets
                        ? call.q_offsets
                        : upload(varlen.kv_offsets, varlen.device, at::kInt);
}

Attend plan_packed_flash(const Problem& varlen, const FlashOperator& flash) {
  if (varlen.causal == Causal::top_left && varlen.q_offsets != varlen.kv_offsets) {
    throw Unsupported("FlashAttention aligns packed sequences bottom-right only");
  }
  return flash.bind(flash_call_of(varlen));
}

}  // namespace

FlashCall flash_call_of(const Problem& problem) {
  FlashCall call{.q_length = problem.q_length,
                 .kv_length = problem.kv_length,
                 .causal = problem.causal != Causal::none,
                 .scale = scale_of(problem)};
  if (problem.window > 0) {
    call.window_left = problem.window - 1;
  }
  if (!is_dense(problem.layout)) {
    add_offsets(problem, call);
  }
  if (problem.layout == Layout::paged) {
    add_block_table(problem, call);
  }
  return call;
}

Attend plan_flash_call(const Problem& problem, const FlashOperator& flash) {
  require_half_heads(problem, "FlashAttention");
  if (problem.layout == Layout::paged &&
      (!flash.block_multiple || problem.block_size % *flash.block_multiple != 0)) {
    return gathered({.plan = [&](const Problem& varlen) { return plan_flash_call(varlen, flash); }},
                    problem);
  }
  const auto planner = is_dense(problem.layout) ? plan_dense_flash : plan_packed_flash;
  return with_padded_heads(problem, kCudaAlignment, planner(problem, flash));
}

}  // namespace torchlap::attention::detail
