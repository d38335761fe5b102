#include <ATen/ATen.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <torch/library.h>

#include <algorithm>
#include <array>

#include "attention/choice.hpp"
#include "attention/hooks/fused_layer.hpp"
#include "attention/hooks/known_libtorch.hpp"
#include "attention/hooks/packages.hpp"
#include "attention/kernels/builtin.hpp"
#include "calls/operators.hpp"
#include "calls/timed_run.hpp"

namespace torchlap::attention {
namespace {

/// The sizes before [heads, length, dim], which together make the batch.
at::IntArrayRef leading_sizes(const at::Tensor& tensor) {
  return tensor.sizes().slice(0, std::max<std::int64_t>(tensor.dim() - 3, 0));
}

/// Four dimensions, with the leading ones broadcast to `leading` and joined.
at::Tensor with_one_batch(at::Tensor tensor, at::IntArrayRef leading) {
  while (tensor.dim() < 4) {
    tensor = tensor.unsqueeze(0);
  }
  if (leading.empty() || (leading.size() == 1 && tensor.size(0) == leading[0])) {
    return tensor;
  }
  at::DimVector sizes(leading);
  sizes.append({-1, -1, -1});
  return tensor.expand(sizes).flatten(0, -4);
}

at::Tensor attend_on_choice(const Selection& choice, const at::Tensor& query, const at::Tensor& key,
                            const at::Tensor& value, const at::Tensor& mask, bool is_causal,
                            std::optional<double> scale, bool enable_gqa) {
  at::DimVector sizes = at::infer_size_dimvector(
      at::infer_size_dimvector(leading_sizes(query), leading_sizes(key)), leading_sizes(value));
  at::Tensor q = with_one_batch(query, sizes);
  at::Tensor k = with_one_batch(key, sizes);
  at::Tensor v = with_one_batch(value, sizes);
  if (enable_gqa && k.size(1) != v.size(1)) {
    k = k.repeat_interleave(q.size(1) / k.size(1), 1);
    v = v.repeat_interleave(q.size(1) / v.size(1), 1);
  } else if (!enable_gqa && (q.size(1) != k.size(1) || k.size(1) != v.size(1))) {
    const std::int64_t heads = std::max({q.size(1), k.size(1), v.size(1)});
    for (at::Tensor* tensor : {&q, &k, &v}) {
      *tensor = tensor->expand({-1, heads, -1, -1});
    }
  }
  const Problem problem{.device = q.device(),
                        .dtype = q.scalar_type(),
                        .batch = q.size(0),
                        .heads = q.size(1),
                        .kv_heads = k.size(1),
                        .q_length = q.size(2),
                        .kv_length = k.size(2),
                        .head_dim = q.size(3),
                        .value_dim = v.size(3),
                        .causal = is_causal ? Causal::top_left : Causal::none,
                        .scale = scale,
                        .mask = mask.defined()
                                    ? with_one_batch(mask, sizes.size() > 1 ? at::IntArrayRef(sizes)
                                                                            : at::IntArrayRef())
                                    : mask};
  at::Tensor output = detail::plan_on(choice, problem)(q, k, v);
  const std::int64_t dims = std::max({query.dim(), key.dim(), value.dim()});
  if (dims == 4) {
    return output;
  }
  if (dims > 2) {
    sizes.push_back(problem.heads);
  }
  sizes.append({problem.q_length, v.size(3)});
  return output.reshape(sizes);
}

at::Tensor hooked_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                            const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                            std::optional<double> scale, bool enable_gqa) {
  const auto original = [&] {
    return at::native::scaled_dot_product_attention(query, key, value, mask, dropout, is_causal,
                                                    scale, enable_gqa);
  };
  const torchlap::detail::TimedCall timed(
      detail::kAttentionKind,
      detail::part_of_run(query.dim() < 2 ? 0 : query.sym_size(-2).maybe_as_int().value_or(0),
                          is_causal));
  const Selection choice = current_selection();
  // A kernel that was traced would stay in the compiled code, and run there for every backend.
  if (!choice || std::min({query.dim(), key.dim(), value.dim()}) < 2 ||
      torchlap::detail::is_being_traced() ||
      torchlap::detail::swap_mode() == torchlap::detail::SwapMode::off) {
    return original();
  }
  // libtorch chooses by the number of dimensions too, so `native` must not reshape.
  if ((dropout != 0 || query.dim() != 4) && choice->is_native) {
    choice->calls.fetch_add(1, std::memory_order_relaxed);
    if (dropout != 0) {
      choice->had_dropout = true;
    }
    return original();
  }
  if (dropout != 0) {
    choice->decline("the model asks for dropout, which only native takes; is it in training mode?");
  }
  return attend_on_choice(choice, query, key, value, mask.value_or(at::Tensor()), is_causal, scale,
                          enable_gqa);
}

}  // namespace

void install_hook() {
  // Never destroyed: taking the hook out would race with other threads, as putting it in does.
  [[maybe_unused]] static const auto* const library = [] {
    // Autograd sees the operators inside a kernel, as it does those inside the original.
    constexpr std::array kKeys{c10::DispatchKey::CPU, c10::DispatchKey::CUDA,
                               c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutogradCUDA};
    detail::require_free_keys("aten::scaled_dot_product_attention", kKeys);
    auto* hook = new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
    for (const c10::DispatchKey key : kKeys) {
      hook->impl("scaled_dot_product_attention", torch::dispatch(key, TORCH_FN(hooked_attention)));
    }
    detail::hook_fused_layer(*hook);
    return hook;
  }();
  detail::hook_packages();
}

}  // namespace torchlap::attention
