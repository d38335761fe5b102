// libtorch's CUDA kernels. They are dispatcher operators, so this builds against any libtorch.
#include <ATen/ATen.h>

#include "attention/kernels/builtin.hpp"
#include "attention/kernels/flash_call.hpp"
#include "attention/kernels/grouped_heads.hpp"
#include "attention/masks.hpp"

namespace torchlap::attention::detail {
namespace {

template <class Tensor>
concept TakesBlockTable = requires(const Tensor& t, std::optional<std::int64_t> window) {
  at::_flash_attention_forward(t, t, t, t, t, 1, 1, 0.0, false, false, 1.0, window, window,
                               /*seqused_k=*/t, /*alibi_slopes=*/t, /*block_table=*/t);
};

template <class Tensor>
Tensor flash_forward(const FlashCall& call, const Tensor& q, const Tensor& k, const Tensor& v) {
  const auto window_right = call.window_left ? std::optional<std::int64_t>(0) : std::nullopt;
  const auto with = [&](const auto&... paging) {
    return std::get<0>(at::_flash_attention_forward(
        q, k, v, call.q_offsets, call.kv_offsets, call.q_length, call.kv_length, /*dropout_p=*/0,
        call.causal, /*return_debug_mask=*/false, call.scale, call.window_left, window_right,
        paging...));
  };
  if constexpr (TakesBlockTable<Tensor>) {
    if (call.block_table && needs_gradient(q, k, v)) {
      throw Unsupported("FlashAttention gives no gradient through a block table");
    }
    return with(call.kv_lengths, /*alibi_slopes=*/std::nullopt, call.block_table);
  } else {
    return with();
  }
}

struct CudnnMask {
  std::optional<at::Tensor> bias;
  bool is_causal = false;
  /// Bool [batch, heads, q, 1]: queries that see no key, which cuDNN leaves undefined.
  at::Tensor blind;
};

CudnnMask cudnn_mask(const Problem& bhsd) {
  if (const at::Tensor bias = decoding_bias(bhsd); bias.defined()) {
    return {.bias = bias.expand({bhsd.batch, -1, -1, -1})};
  }
  const SdpaMask given = sdpa_mask(bhsd, mask_on_device(bhsd));
  if (!given.mask) {
    return {.is_causal = given.is_causal};
  }
  const at::Tensor hidden = keys_left_in(*given.mask).logical_not();
  const at::Tensor blind = hidden.all(3, true);
  // cuDNN can give NaN where it subtracts two of a dtype's lowest values, and not with -inf.
  const at::Tensor bias =
      additive(*given.mask, bhsd.dtype).masked_fill(hidden, -INFINITY).masked_fill(blind, 0);
  return {.bias = aligned_bias(bhsd, bias, bias.size(1)), .blind = blind};
}

}  // namespace

bool flash_takes_block_table() { return TakesBlockTable<at::Tensor>; }

Attend plan_cuda_flash(const Problem& problem) {
  const auto bind = [](const FlashCall& call) -> Attend {
    return [call](const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
      return flash_forward(call, q, k, v);
    };
  };
  return plan_flash_call(
      problem, {bind, flash_takes_block_table() ? std::optional(kFlash2BlockSize) : std::nullopt});
}

Attend plan_efficient(const Problem& bshd) {
  if (bshd.dtype == at::kDouble) {
    throw Unsupported("the memory-efficient kernel needs fp32, fp16 or bf16");
  }
  // The operator's own masks: 1 is top-left, and 2 bottom-right, which needs a key for each query.
  const bool bottom_right = bshd.causal == Causal::bottom_right && bshd.window == 0 &&
                            bshd.q_length < bshd.kv_length && limits_reach(bshd);
  const std::int64_t mask_type = is_top_left(bshd) ? 1 : (bottom_right ? 2 : 0);
  std::optional<at::Tensor> bias;
  if (const at::Tensor ready = decoding_bias(bshd); ready.defined()) {
    bias = ready.expand({bshd.batch, bshd.heads, -1, -1});
  } else {
    const at::Tensor own = mask_on_device(bshd);
    bias = aligned_bias(bshd, mask_type == 0 ? with_reach(bshd, own) : own, bshd.heads);
  }
  const auto attend = [mask_type, scale = scale_of(bshd)](
                          const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                          const std::optional<at::Tensor>& part_of_bias) {
    return std::get<0>(at::_efficient_attention_forward(
        q, k, v, part_of_bias, std::nullopt, std::nullopt, std::nullopt, std::nullopt,
        /*dropout_p=*/0, mask_type, needs_gradient(q, k, v), scale));
  };
  return with_padded_heads(bshd, kCudaAlignment,
                           with_grouped_heads(bshd, bias, /*causal=*/mask_type != 0, attend));
}

Attend plan_cudnn(const Problem& bhsd) {
  // Above 128 it depends on the GPU and on the version of cuDNN, which then declines by itself.
  require_half_heads(bhsd, "cuDNN attention");
  if (bhsd.mask.defined() && bhsd.mask.requires_grad() && c10::GradMode::is_enabled()) {
    throw Unsupported("cuDNN attention gives no gradient for a mask");
  }
  if (bhsd.kv_length == 1) {
    throw Unsupported("cuDNN attention needs more than one key");
  }
  return with_padded_heads(
      bhsd, kCudaAlignment,
      [mask = cudnn_mask(bhsd), scale = scale_of(bhsd)](const at::Tensor& q, const at::Tensor& k,
                                                        const at::Tensor& v) {
        const at::Tensor output = std::get<0>(at::_scaled_dot_product_cudnn_attention(
            q, k, v, mask.bias, needs_gradient(q, k, v),
            /*dropout_p=*/0, mask.is_causal, /*return_debug_mask=*/false, scale));
        return mask.blind.defined() ? output.masked_fill(mask.blind, 0) : output;
      });
}

}  // namespace torchlap::attention::detail
