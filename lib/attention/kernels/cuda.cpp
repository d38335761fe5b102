// libtorch's CUDA kernels. They are dispatcher operators, so this builds against any libtorch.
#include <ATen/ATen.h>
#include <fmt/format.h>

#include "attention/kernels/builtin.hpp"
#include "attention/kernels/flash_call.hpp"
#include "attention/masks.hpp"

namespace torchlap::attention::detail {
namespace {

/// These kernels load 16 bytes at a time.
constexpr std::int64_t kCudaAlignment = 8;

void require_half_heads(const Problem& problem, std::string_view kernel) {
  if (problem.dtype != at::kHalf && problem.dtype != at::kBFloat16) {
    throw Unsupported(fmt::format("{} needs fp16 or bf16", kernel));
  }
  if (std::max(problem.head_dim, value_dim_of(problem)) > 256) {
    throw Unsupported(fmt::format("{} takes head sizes up to 256", kernel));
  }
}

/// [batch, heads, q, kv] in the query's dtype, with aligned rows. Broadcast dimensions stay so.
std::optional<at::Tensor> aligned_bias(const Problem& problem, const at::Tensor& mask,
                                       std::int64_t heads) {
  if (!mask.defined()) {
    return std::nullopt;
  }
  const std::int64_t keys = problem.kv_length;
  const std::int64_t row =
      (keys + 2 * kCudaAlignment - 1) / (2 * kCudaAlignment) * (2 * kCudaAlignment);
  at::Tensor bias = at::zeros({mask.size(0), mask.size(1), mask.size(2), row}, options_of(problem))
                        .narrow(3, 0, keys);
  bias.copy_(additive(mask, problem.dtype));
  return bias.expand({problem.batch, heads, problem.q_length, keys});
}

Attend libtorch_flash(const FlashCall& call) {
  const auto window_right = call.window_left ? std::optional<std::int64_t>(0) : std::nullopt;
  return [=](const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    return std::get<0>(at::_flash_attention_forward(
        q, k, v, call.q_offsets, call.kv_offsets, call.q_length, call.kv_length, /*dropout_p=*/0,
        call.causal, /*return_debug_mask=*/false, call.scale, call.window_left, window_right));
  };
}

Attend plan_dense_flash(const Problem& bhsd, FlashCall call, const FlashOperator& flash) {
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
  return [keys = call.kv_length, attend = flash(call)](const at::Tensor& q, const at::Tensor& k,
                                                       const at::Tensor& v) {
    const auto bshd = [&](const at::Tensor& cache) {
      return cache.narrow(2, 0, keys).transpose(1, 2);
    };
    return attend(q.transpose(1, 2), bshd(k), bshd(v)).transpose(1, 2);
  };
}

Attend plan_packed_flash(const Problem& varlen, FlashCall call, const FlashOperator& flash) {
  if (varlen.causal == Causal::top_left && varlen.q_offsets != varlen.kv_offsets) {
    throw Unsupported("FlashAttention aligns packed sequences bottom-right only");
  }
  // Given a longest query of 1, FlashAttention takes it that no sequence has none.
  if (varlen.q_offsets.back() != varlen.batch) {
    call.q_length = std::max<std::int64_t>(call.q_length, 2);
  }
  call.q_offsets = upload(varlen.q_offsets, varlen.device, at::kInt);
  call.kv_offsets = upload(varlen.kv_offsets, varlen.device, at::kInt);
  return flash(call);
}

}  // namespace

Attend plan_flash_call(const Problem& problem, const FlashOperator& flash) {
  require_half_heads(problem, "FlashAttention");
  FlashCall call{.q_length = problem.q_length,
                 .kv_length = problem.kv_length,
                 .causal = problem.causal != Causal::none,
                 .scale = scale_of(problem)};
  if (problem.window > 0) {
    call.window_left = problem.window - 1;
  }
  const auto planner = is_dense(problem.layout) ? plan_dense_flash : plan_packed_flash;
  return with_padded_heads(problem, kCudaAlignment, planner(problem, call, flash));
}

Attend plan_cuda_flash(const Problem& problem) { return plan_flash_call(problem, libtorch_flash); }

Attend plan_efficient(const Problem& bshd) {
  if (bshd.dtype == at::kDouble) {
    throw Unsupported("the memory-efficient kernel needs fp32, fp16 or bf16");
  }
  // The operator's own masks: 1 is top-left, and 2 bottom-right, which needs a key for each query.
  const bool bottom_right = bshd.causal == Causal::bottom_right && bshd.window == 0 &&
                            bshd.q_length < bshd.kv_length && limits_reach(bshd);
  const std::int64_t mask_type = is_top_left(bshd) ? 1 : (bottom_right ? 2 : 0);
  const at::Tensor own = mask_on_device(bshd);
  return with_padded_heads(
      bshd, kCudaAlignment,
      [bias = aligned_bias(bshd, mask_type == 0 ? with_reach(bshd, own) : own, bshd.heads),
       mask_type, scale = scale_of(bshd), group = bshd.heads / bshd.kv_heads](
          const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
        const auto every_head = [&](const at::Tensor& cache) {
          return group == 1 ? cache : cache.repeat_interleave(group, 2);
        };
        return std::get<0>(at::_efficient_attention_forward(
            q, every_head(k), every_head(v), bias, std::nullopt, std::nullopt, std::nullopt,
            std::nullopt, /*dropout_p=*/0, mask_type, needs_gradient(q, k, v), scale));
      });
}

Attend plan_cudnn(const Problem& bhsd) {
  require_half_heads(bhsd, "cuDNN attention");
  if (bhsd.kv_length == 1) {
    throw Unsupported("cuDNN attention needs more than one key");
  }
  const SdpaMask given = sdpa_mask(bhsd, mask_on_device(bhsd));
  at::Tensor mask = given.mask.value_or(at::Tensor());
  at::Tensor
      blind;  // bool [batch, heads, q, 1]: queries that see no key, which cuDNN leaves undefined
  if (mask.defined()) {
    blind = keys_left_in(mask).any(3, true).logical_not();
    mask = additive(mask, bhsd.dtype).masked_fill(blind, 0);
  }
  return with_padded_heads(bhsd, kCudaAlignment,
                           [bias = aligned_bias(bhsd, mask, mask.defined() ? mask.size(1) : 1),
                            blind, causal = given.is_causal, scale = scale_of(bhsd)](
                               const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
                             const at::Tensor output =
                                 std::get<0>(at::_scaled_dot_product_cudnn_attention(
                                     q, k, v, bias, needs_gradient(q, k, v),
                                     /*dropout_p=*/0, causal, /*return_debug_mask=*/false, scale));
                             return blind.defined() ? output.masked_fill(blind, 0) : output;
                           });
}

}  // namespace torchlap::attention::detail
