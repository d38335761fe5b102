// The kernels that run on the CPU. `native` and `math` run on any device.
#include <ATen/ATen.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <c10/core/GradMode.h>

#include <array>

#include "attention/adapters.hpp"
#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"
#include "calls/swap.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::attention::detail {
namespace {

/// The name of an `at::SDPBackend`.
std::string chosen_kernel_name(std::int64_t choice) {
  constexpr std::array names{"math", "flash", "efficient", "cudnn"};
  return choice >= 0 && choice < std::ssize(names) ? names[choice] : "other";
}

/// Unfused attention holds several fp32 copies of its scores. Running out of memory would fail
/// the cell, and on the CPU end the process.
void require_room_for_scores(const Problem& bhsd) {
  constexpr double kBytesOfAScore = 16;
  constexpr double kAlwaysTried = 1 << 30;
  const double scores = static_cast<double>(bhsd.batch * bhsd.heads) *
                        static_cast<double>(bhsd.q_length * bhsd.kv_length);
  if (scores > kAlwaysTried &&
      scores * kBytesOfAScore > static_cast<double>(available_memory(bhsd.device))) {
    throw Unsupported("math stores its scores, and these do not fit in memory");
  }
}

SdpaMask native_mask(const Problem& bhsd) {
  // A mask that is where it belongs goes through unread, as it would without torchlap.
  if (bhsd.mask.defined() && bhsd.mask.device() == bhsd.device) {
    return sdpa_mask(bhsd, bhsd.mask);
  }
  // libtorch would convert a bool mask again in every layer.
  if (const at::Tensor bias = decoding_bias(bhsd); bias.defined()) {
    return {.mask = bias};
  }
  return sdpa_mask(bhsd, mask_on_device(bhsd));
}

/// The operator would copy the keys and values for each head of a group. As further queries of one
/// head, the group needs no copy.
Attend plan_grouped_math(const Problem& bhsd) {
  const std::int64_t group = bhsd.heads / bhsd.kv_heads;
  std::optional<at::Tensor> bias;
  if (const at::Tensor mask = with_reach(bhsd, mask_on_device(bhsd)); mask.defined()) {
    bias = additive(mask, bhsd.dtype);
    if (mask.size(1) > 1 || mask.size(2) > 1) {
      bias = bias->expand({-1, std::max(mask.size(1), group), bhsd.q_length, -1})
                 .unflatten(1, {-1, group})
                 .flatten(2, 3);
    }
  }
  return [bias, group, scale = bhsd.scale](const at::Tensor& q, const at::Tensor& k,
                                           const at::Tensor& v) {
    return std::get<0>(
               at::_scaled_dot_product_attention_math(q.unflatten(1, {-1, group}).flatten(2, 3), k,
                                                      v, bias, 0, false, std::nullopt, scale))
        .unflatten(2, {group, -1})
        .flatten(1, 2);
  };
}

struct SequenceCall {
  std::int64_t first_query;
  std::int64_t first_key;
  /// A batch of neighbours with equal lengths.
  Problem dense;
  Attend attend;
};

at::Tensor run_sequences(const SequenceCall& call, const at::Tensor& q, const at::Tensor& k,
                         const at::Tensor& v) {
  const Problem& dense = call.dense;
  if (dense.kv_length == 0) {
    return at::zeros({dense.batch * dense.q_length, dense.heads, v.size(2)}, q.options());
  }
  const auto bhsd = [&](const at::Tensor& tokens, std::int64_t first, std::int64_t length) {
    return tokens.narrow(0, first, dense.batch * length)
        .unflatten(0, {dense.batch, length})
        .transpose(1, 2);
  };
  return call
      .attend(bhsd(q, call.first_query, dense.q_length), bhsd(k, call.first_key, dense.kv_length),
              bhsd(v, call.first_key, dense.kv_length))
      .transpose(1, 2)
      .flatten(0, 1);
}

}  // namespace

Attend plan_native(const Problem& bhsd) {
  return [given = native_mask(bhsd), scale = bhsd.scale, grouped = bhsd.heads != bhsd.kv_heads](
             const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    if (auto* choices = torchlap::detail::NativeChoices::current();
        choices != nullptr && (q.is_cpu() || q.is_cuda())) {
      choices->names.insert(chosen_kernel_name(
          at::_fused_sdp_choice(q, k, v, given.mask, 0, given.is_causal, scale, grouped)));
    }
    return at::native::scaled_dot_product_attention(q, k, v, given.mask, 0, given.is_causal, scale,
                                                    grouped);
  };
}

Attend plan_math(const Problem& bhsd) {
  require_room_for_scores(bhsd);
  if (bhsd.softcap > 0 || bhsd.sinks.defined() || bhsd.log_sum_exp.defined()) {
    return plan_math_with_features(bhsd);
  }
  if (bhsd.heads != bhsd.kv_heads) {
    return plan_grouped_math(bhsd);
  }
  SdpaMask given = sdpa_mask(bhsd, mask_on_device(bhsd));
  // The operator would add a bool mask as 0 and 1.
  if (given.mask) {
    given.mask = additive(*given.mask, bhsd.dtype);
  }
  return
      [given, scale = bhsd.scale](const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
        return std::get<0>(at::_scaled_dot_product_attention_math(
            q, k, v, given.mask, 0, given.is_causal, std::nullopt, scale));
      };
}

Attend plan_cpu_flash(const Problem& bhsd) {
  // Unlike the public function, the operator takes both, and skips the blocks above the diagonal.
  const bool causal = is_top_left(bhsd);
  std::optional<at::Tensor> bias;
  if (const at::Tensor own = mask_on_device(bhsd), mask = causal ? own : with_reach(bhsd, own);
      mask.defined()) {
    if (mask.requires_grad() && c10::GradMode::is_enabled()) {
      throw Unsupported("flash gives no gradient for a mask");
    }
    const bool keeps_float = mask.scalar_type() == at::kFloat && bhsd.dtype != at::kDouble;
    bias = additive(mask, bhsd.dtype).to(keeps_float ? at::kFloat : bhsd.dtype).contiguous();
  }
  return with_padded_heads(bhsd, 1,
                           [bias, causal, scale = scale_of(bhsd)](
                               const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
                             return std::get<0>(at::_scaled_dot_product_flash_attention_for_cpu(
                                 q, k, v, 0, causal, bias, scale));
                           });
}

Attend plan_cpu_flash_varlen(const Problem& varlen) {
  if (varlen.layout == Layout::paged) {
    return gathered({.plan = plan_cpu_flash_varlen}, varlen);
  }
  std::vector<SequenceCall> calls;
  for (std::int64_t i = 0; i < varlen.batch; ++i) {
    Problem one = sequence_of(varlen, i);
    if (!calls.empty() && calls.back().dense.q_length == one.q_length &&
        calls.back().dense.kv_length == one.kv_length) {
      ++calls.back().dense.batch;
    } else {
      calls.push_back({varlen.q_offsets[i], varlen.kv_offsets[i], std::move(one)});
    }
  }
  std::erase_if(calls, [](const SequenceCall& call) { return call.dense.q_length == 0; });
  for (SequenceCall& call : calls) {
    call.attend = plan_cpu_flash(call.dense);
  }
  return [calls = std::move(calls)](const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    std::vector<at::Tensor> outputs;
    outputs.reserve(calls.size());
    for (const SequenceCall& call : calls) {
      outputs.push_back(run_sequences(call, q, k, v));
    }
    return outputs.size() == 1 ? outputs.front() : at::cat(outputs);
  };
}

}  // namespace torchlap::attention::detail
