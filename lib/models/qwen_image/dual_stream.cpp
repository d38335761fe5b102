#include "models/qwen_image/dual_stream.hpp"

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include <array>
#include <vector>
#include "calls/operators.hpp"

namespace torchlap::models::qwen_image {
namespace {

constexpr double kBlockEpsilon = 1e-6;
constexpr std::int64_t kMlpRatio = 4;
constexpr double kMaxHalf = 65504;

enum Modulated : std::uint8_t { kAttention, kMlp };
enum Modulator : std::uint8_t { kShift, kScale, kGate };

/// What diffusers calls one stream's weights.
struct StreamNames {
  const char* stream;
  std::array<const char*, 3> qkv;
  std::array<const char*, 2> qk_norms;
  const char* out;
  /// Of the layers: the projections before and after attention, and the MLP's three.
  std::array<const char*, 5> layers;
};

constexpr StreamNames kTextNames{
    ".txt",
    {"add_q_proj", "add_k_proj", "add_v_proj"},
    {"norm_added_q", "norm_added_k"},
    "to_add_out",
    {"attn.add_qkv_proj", "attn.to_add_out", "txt_mlp.up", "txt_mlp.act", "txt_mlp.down"}};
constexpr StreamNames kImageNames{
    ".img",
    {"to_q", "to_k", "to_v"},
    {"norm_q", "norm_k"},
    "to_out.0",
    {"attn.to_qkv", "attn.to_out", "img_mlp.up", "img_mlp.act", "img_mlp.down"}};

/// Three projections as one, so that a single matrix product makes query, key and value.
Linear load_qkv(Weights& weights, const std::string& prefix, const StreamNames& names,
                std::int64_t width) {
  const Linear q = load_linear(weights, prefix + names.qkv[0], width, width);
  const Linear k = load_linear(weights, prefix + names.qkv[1], width, width);
  const Linear v = load_linear(weights, prefix + names.qkv[2], width, width);
  return {at::cat({q.weight, k.weight, v.weight}), at::cat({q.bias, k.bias, v.bias})};
}

/// Turns each pair of neighbouring channels of `qk` [2, batch, tokens, heads, head_dim], in place.
void rotate_pairs(const at::Tensor& qk, const at::Tensor& rotations) {
  const at::Tensor wide = qk.to(at::toOpMathType(qk.scalar_type()));
  at::view_as_complex(wide.unflatten(-1, {-1, 2})).mul_(rotations);
  if (!wide.is_same(qk)) {
    qk.copy_(wide);
  }
}

}  // namespace

at::Tensor modulate(const at::Tensor& tokens, const at::Tensor& scale, const at::Tensor& shift) {
  return at::layer_norm(tokens, {tokens.size(-1)}, scale, shift, kBlockEpsilon);
}

DualStreamBlock::DualStreamBlock(Weights& weights, const std::string& name, std::int64_t heads,
                                 std::int64_t head_dim, bool last)
    : heads_(heads), head_dim_(head_dim), last_(last) {
  const std::int64_t width = heads * head_dim;
  const std::string attention = name + ".attn.";
  const auto load_stream = [&](const StreamNames& names) {
    const std::string own = name + names.stream;
    return Stream{
        .modulation = load_linear(weights, own + "_mod.1", width, 6 * width),
        .qkv = load_qkv(weights, attention, names, width),
        .qk_scale = at::stack({weights.get(attention + names.qk_norms[0] + ".weight", {head_dim}),
                               weights.get(attention + names.qk_norms[1] + ".weight", {head_dim})})
                        .view({2, 1, 1, 1, head_dim}),
        .out = load_linear(weights, attention + names.out, width, width),
        .up = load_linear(weights, own + "_mlp.net.0.proj", width, kMlpRatio * width),
        .down = load_linear(weights, own + "_mlp.net.2", kMlpRatio * width, width),
        .names = names.layers};
  };
  text_ = load_stream(kTextNames);
  image_ = load_stream(kImageNames);
}

at::Tensor DualStreamBlock::modulations(const at::Tensor& times) const {
  at::Tensor all = at::stack({text_.modulation(times), image_.modulation(times)}, 1)
                       .view({times.size(0), 2, 2, 3, times.size(1)});
  all.select(3, kScale).add_(1);
  return all;
}

/// Writes query, key and value into [3, batch, tokens, heads, head_dim].
void DualStreamBlock::Stream::project(const at::Tensor& tokens, const at::Tensor& modulation,
                                      const at::Tensor& into) const {
  const at::Tensor own = modulation[kAttention];
  const at::Tensor projected = layer(names[0], qkv, modulate(tokens, own[kScale], own[kShift]))
                                   .unflatten(2, {3, into.size(3), into.size(4)})
                                   .permute({2, 0, 1, 3, 4});
  const at::Tensor qk = projected.narrow(0, 0, 2);
  at::Tensor normalised = into.narrow(0, 0, 2);
  const at::Tensor unscaled = detail::as_operator(
      "aten::rms_norm", [&] { return at::mul_out(normalised, qk, inverse_rms(qk, kBlockEpsilon)); },
      [&] { return detail::Stack{qk, std::vector{qk.size(-1)}, c10::IValue(), kBlockEpsilon}; });
  at::mul_out(normalised, unscaled, qk_scale);
  into[2].copy_(projected[2]);
}

void DualStreamBlock::Stream::update(at::Tensor& tokens, const at::Tensor& attended,
                                     const at::Tensor& modulation) const {
  tokens.addcmul_(layer(names[1], out, attended.contiguous()), modulation[kAttention][kGate]);
  const at::Tensor own = modulation[kMlp];
  const auto activate = [](at::Tensor hidden) { return at::gelu_(hidden, "tanh"); };
  at::Tensor hidden = layer(names[2], up, modulate(tokens, own[kScale], own[kShift]));
  hidden = layer(names[3], activate, std::move(hidden));
  tokens.addcmul_(layer(names[4], down, hidden), own[kGate]);
  if (tokens.scalar_type() == at::kHalf) {
    tokens.clamp_(-kMaxHalf, kMaxHalf);
  }
}

void DualStreamBlock::forward(at::Tensor& text, at::Tensor& image, const at::Tensor& modulation,
                              const JointAttention& joint) const {
  const std::int64_t split = text.size(1);
  const at::Tensor qkv =
      at::empty({3, image.size(0), split + image.size(1), heads_, head_dim_}, image.options());
  text_.project(text, modulation[0], qkv.slice(2, 0, split));
  image_.project(image, modulation[1], qkv.slice(2, split));
  rotate_pairs(qkv.narrow(0, 0, 2), joint.rotations);

  const at::Tensor attended = joint.attend(qkv[0], qkv[1], qkv[2]).flatten(2);
  image_.update(image, attended.slice(1, split), modulation[1]);
  if (!last_) {
    text_.update(text, attended.slice(1, 0, split), modulation[0]);
  }
}

}  // namespace torchlap::models::qwen_image
