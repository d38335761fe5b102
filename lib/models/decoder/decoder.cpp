#include "models/decoder/decoder.hpp"

#include <ATen/ATen.h>

namespace torchlap::models {
namespace {

at::Tensor activate(Activation activation, const at::Tensor& values) {
  switch (activation) {
    case Activation::silu:
      return at::silu(values);
    case Activation::gelu:
      return at::gelu(values);
    case Activation::gelu_tanh:
      return at::gelu(values, "tanh");
    case Activation::relu:
      break;
  }
  return at::relu(values);
}

}  // namespace

at::Tensor Decoder::normalize(const char* name, const Norm& norm, const at::Tensor& hidden) const {
  const auto apply = [&](const at::Tensor& x) {
    return norm.bias.defined()
               ? at::layer_norm(x, {config_.width}, norm.weight, norm.bias, config_.norm_epsilon)
               : at::rms_norm(x, {config_.width}, norm.weight, config_.norm_epsilon);
  };
  return torchlap::layer(name, apply, hidden);
}

Decoder::State Decoder::embed(const at::Tensor& tokens, const at::Tensor& positions) const {
  const at::Tensor hidden = embedding_.index_select(0, tokens);
  if (position_embedding_.defined()) {
    return {hidden.add_(position_embedding_.index_select(0, positions)), {}, {}};
  }
  const auto [cos, sin] = rope_->cos_sin(positions, hidden.scalar_type());
  return {hidden, cos, sin};
}

at::Tensor Decoder::before_attention(std::int64_t layer, const State& state) const {
  const Layer& weights = layers_[layer];
  const std::int64_t rotated_heads = config_.heads + config_.kv_heads;
  at::Tensor qkv =
      torchlap::layer("self_attn.qkv_proj", weights.qkv,
                      normalize("input_layernorm", weights.attention_norm, state.hidden))
          .view({-1, rotated_heads + config_.kv_heads, config_.head_dim});
  if (qkv.scalar_type() != state.hidden.scalar_type()) {  // under autocast; the cache keeps its own
    qkv = qkv.to(state.hidden.scalar_type());
  }
  if (state.cos.defined()) {
    at::Tensor qk = qkv.narrow(1, 0, rotated_heads);
    if (weights.qk_norm.defined()) {
      at::mul_out(qk, at::rms_norm(qk, {config_.head_dim}, {}, config_.norm_epsilon),
                  weights.qk_norm);
    }
    apply_rope(qk, state.cos, state.sin);
  }
  return qkv;
}

void Decoder::after_attention(std::int64_t layer, const State& state,
                              const at::Tensor& attended) const {
  const Layer& weights = layers_[layer];
  state.hidden.add_(torchlap::layer("self_attn.o_proj", weights.out, attended));
  const at::Tensor up =
      torchlap::layer("mlp.up_proj", weights.up,
                      normalize("post_attention_layernorm", weights.mlp_norm, state.hidden));
  const std::int64_t inner = config_.mlp_width;
  const at::Tensor active =
      torchlap::layer("mlp.act_fn", activate, config_.activation, up.narrow(1, 0, inner));
  if (up.size(1) > inner) {
    active.mul_(up.narrow(1, inner, inner));
  }
  state.hidden.add_(torchlap::layer("mlp.down_proj", weights.down, active));
}

at::Tensor Decoder::run_layers(const Step& step) const {
  torchlap::layer("attention_mask", [](const at::Tensor& /*mask*/) {}, step.valid);
  State state = embed(step.tokens, step.positions);
  for (std::int64_t layer = 0; layer < config_.layers; ++layer) {
    const auto block = [&](at::Tensor hidden) {
      state.hidden = std::move(hidden);
      at::Tensor attended = step.attend(layer, before_attention(layer, state));
      // After the last attention, no token affects another.
      if (layer + 1 == config_.layers && step.wanted.defined()) {
        attended = attended.index_select(0, step.wanted);
        state.hidden = state.hidden.index_select(0, step.wanted);
      }
      after_attention(layer, state, attended);
      return state.hidden;
    };
    state.hidden = torchlap::layer(layer_names_[layer], block, at::Tensor(state.hidden));
  }
  return final_norm(state);
}

at::Tensor Decoder::forward(const Step& step) const {
  // The arguments tell the layer check which step this is.
  return torchlap::layer(
      "model", [&](const auto&...) { return run_layers(step); }, step.tokens, step.positions);
}

}  // namespace torchlap::models
