#include "models/qwen_image/transformer.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>

#include "torchlap/attention/scope.hpp"
#include "torchlap/calls/layer.hpp"

namespace torchlap::models::qwen_image {
namespace {

constexpr std::int64_t kTimeFeatures = 256;
constexpr double kMaxPeriod = 10000;
constexpr double kTextEpsilon = 1e-6;

/// [positions, channels / 2]
at::Tensor sinusoid_angles(const at::Tensor& positions, std::int64_t channels) {
  const at::Tensor exponents = at::arange(0, channels, 2, at::kFloat) / channels;
  return at::outer(positions.to(at::kFloat), at::pow(kMaxPeriod, -exponents));
}

/// Bool [batch, tokens] on the CPU. A row is [text, padding, image]: the hole is in the middle.
at::Tensor joint_mask(const std::vector<std::int64_t>& lengths, std::int64_t longest,
                      std::int64_t tokens) {
  const at::Tensor positions = at::arange(tokens);
  return (positions < at::tensor(lengths).unsqueeze(1)) | (positions >= longest);
}

}  // namespace

at::Tensor joint_rotations(const TransformerConfig& config, std::int64_t text_tokens,
                           std::int64_t rows, std::int64_t columns) {
  // The image is centred on 0, and the text runs along the diagonal from the image's edge.
  const auto centred = [](std::int64_t count) { return at::arange(count / 2 - count, count / 2); };
  const std::array image{at::zeros({rows * columns}, at::kLong),
                         centred(rows).repeat_interleave(columns), centred(columns).repeat({rows})};
  const at::Tensor text = at::arange(text_tokens) + std::max(rows, columns) / 2;

  const auto along = [&](std::size_t axis) {
    return sinusoid_angles(at::cat({text, image.at(axis)}), config.rotary_axes.at(axis));
  };
  const at::Tensor angles = at::cat({along(0), along(1), along(2)}, 1).unsqueeze(1);
  return at::polar(at::ones_like(angles), angles);
}

at::Tensor timestep_features(const at::Tensor& timesteps) {
  const at::Tensor angles = sinusoid_angles(timesteps, kTimeFeatures) * 1000;
  return at::cat({angles.cos(), angles.sin()}, 1);
}

ImageTransformer::ImageTransformer(const TransformerConfig& config, Weights& weights)
    : config_(config) {
  const std::int64_t width = config.width();
  time_in_ =
      load_linear(weights, "time_text_embed.timestep_embedder.linear_1", kTimeFeatures, width);
  time_out_ = load_linear(weights, "time_text_embed.timestep_embedder.linear_2", width, width);
  text_scale_ = weights.get("txt_norm.weight", {config.text_width});
  text_in_ = load_linear(weights, "txt_in", config.text_width, width);
  image_in_ = load_linear(weights, "img_in", config.channels, width);
  blocks_.reserve(config.layers);
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    block_names_.push_back(fmt::format("transformer_blocks.{}", layer));
    blocks_.emplace_back(weights, block_names_.back(), config.heads, config.head_dim,
                         /*last=*/layer + 1 == config.layers);
  }
  final_modulation_ = load_linear(weights, "norm_out.linear", width, 2 * width);
  image_out_ = load_linear(weights, "proj_out", width, config.channels);
}

ImageTransformer::Modulations ImageTransformer::modulations(
    const at::Tensor& timestep_features) const {
  const at::Tensor times = at::silu(time_out_(at::silu(time_in_(timestep_features))));
  const std::vector<at::Tensor> final = final_modulation_(times).chunk(2, 1);
  Modulations all{.blocks = {}, .final_scale = final[0] + 1, .final_shift = final[1]};
  all.blocks.reserve(blocks_.size());
  for (const DualStreamBlock& block : blocks_) {
    all.blocks.push_back(block.modulations(times));
  }
  return all;
}

ImageTransformer::Condition ImageTransformer::condition(const at::Tensor& embeddings,
                                                        const std::vector<std::int64_t>& lengths,
                                                        const at::Tensor& rotations) const {
  const std::int64_t longest = embeddings.size(1);
  const std::int64_t tokens = rotations.size(0);
  attention::Problem problem{.layout = attention::Layout::bshd,
                             .device = embeddings.device(),
                             .dtype = embeddings.scalar_type(),
                             .batch = embeddings.size(0),
                             .heads = config_.heads,
                             .kv_heads = config_.heads,
                             .q_length = tokens,
                             .kv_length = tokens,
                             .head_dim = config_.head_dim};
  if (std::ranges::min(lengths) < longest) {
    problem.query_mask = joint_mask(lengths, longest, tokens);
    problem.mask = problem.query_mask.view({problem.batch, 1, 1, tokens});
  }
  return {text_in_(at::rms_norm(embeddings, {config_.text_width}, text_scale_, kTextEpsilon)),
          {attention::plan(problem), rotations},
          at::arange(longest) < at::tensor(lengths).unsqueeze(1)};
}

at::Tensor ImageTransformer::forward(const at::Tensor& latents, const Condition& condition,
                                     const Modulations& modulations, std::int64_t step) const {
  layer("attention_mask", [](const at::Tensor& /*mask*/) {}, condition.is_text);
  at::Tensor text = condition.text.clone();
  at::Tensor image = layer("img_in", image_in_, latents);
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    const auto block = [&](at::Tensor its_text, at::Tensor its_image) {
      blocks_[i].forward(its_text, its_image, modulations.blocks[i][step], condition.joint);
      return std::pair(its_text, its_image);
    };
    std::tie(text, image) =
        layer(block_names_[i], block, std::exchange(text, {}), std::exchange(image, {}));
  }
  return layer("proj_out", image_out_,
               modulate(image, modulations.final_scale[step], modulations.final_shift[step]));
}

}  // namespace torchlap::models::qwen_image
