#include "models/qwen_image/vae.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <string>
#include <utility>

namespace torchlap::models::qwen_image {
namespace {

using VaeLayer = VaeDecoder::Layer;

/// Only guards the division: the model clamps a pixel's norm to 1e-12.
constexpr double kPixelEpsilon = 1e-24;

/// Channels-last is the format in which oneDNN and cuDNN convolve without reordering.
VaeLayer convolution(const at::Tensor& kernel, at::Tensor bias) {
  return [weight = kernel.clone(at::MemoryFormat::ChannelsLast),
          bias = std::move(bias)](const at::Tensor& x) {
    return at::conv2d(x.permute({0, 3, 1, 2}), weight, bias, /*stride=*/1, /*padding=*/1)
        .permute({0, 2, 3, 1});
  };
}

/// A causal 3x3x3 convolution sees only zeros before the first frame, so its last slice is all
/// that counts.
VaeLayer causal_convolution(Weights& weights, const std::string& name, std::int64_t in,
                            std::int64_t out) {
  return convolution(weights.get(name + ".weight", {out, in, 3, 3, 3}).select(2, -1),
                     weights.get(name + ".bias", {out}));
}

/// A convolution of size 1, whose stored shape is [out, in, 1...].
Linear pointwise(Weights& weights, const std::string& name, at::IntArrayRef shape) {
  return {weights.get(name + ".weight", shape).flatten(1), weights.get(name + ".bias", {shape[0]})};
}

at::Tensor normalise_pixels(const at::Tensor& x, const at::Tensor& gamma) {
  at::Tensor normalised = at::empty_like(x);
  return at::mul_out(normalised, x, inverse_rms(x, kPixelEpsilon)).mul_(gamma);
}

/// Norm, SiLU, convolution.
VaeLayer activated_convolution(Weights& weights, const std::string& block,
                               const std::string& suffix, std::int64_t in, std::int64_t out) {
  return
      [gamma = weights.get(fmt::format("{}.norm{}.gamma", block, suffix), {in, 1, 1, 1}).flatten(),
       convolve = causal_convolution(weights, fmt::format("{}.conv{}", block, suffix), in, out)](
          const at::Tensor& x) {
        at::Tensor normalised = normalise_pixels(x, gamma);
        return convolve(at::silu_(normalised));
      };
}

VaeLayer residual_block(Weights& weights, const std::string& name, std::int64_t in,
                        std::int64_t out) {
  VaeLayer shortcut = [](const at::Tensor& x) { return x; };
  if (in != out) {
    shortcut = pointwise(weights, name + ".conv_shortcut", {out, in, 1, 1, 1});
  }
  return [first = activated_convolution(weights, name, "1", in, out),
          second = activated_convolution(weights, name, "2", out, out),
          shortcut = std::move(shortcut)](const at::Tensor& x) -> at::Tensor {
    return second(first(x)).add_(shortcut(x));
  };
}

/// One head as wide as the layer, over all pixels.
VaeLayer pixel_attention(Weights& weights, const std::string& name, std::int64_t width) {
  return [gamma = weights.get(name + ".norm.gamma", {width, 1, 1}).flatten(),
          to_qkv = pointwise(weights, name + ".to_qkv", {3 * width, width, 1, 1}),
          project = pointwise(weights, name + ".proj", {width, width, 1, 1})](
             const at::Tensor& x) -> at::Tensor {
    const std::vector<at::Tensor> qkv =
        to_qkv(normalise_pixels(x, gamma)).flatten(1, 2).unsqueeze(1).chunk(3, -1);
    return project(at::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2]).reshape_as(x)).add_(x);
  };
}

/// Doubles the height and width, and halves the channels.
VaeLayer upsampler(Weights& weights, const std::string& name, std::int64_t in) {
  return [convolve = convolution(weights.get(name + ".weight", {in / 2, in, 3, 3}),
                                 weights.get(name + ".bias", {in / 2}))](const at::Tensor& x) {
    const at::Tensor doubled = x.unsqueeze(2).unsqueeze(4).expand({-1, -1, 2, -1, 2, -1});
    return convolve(doubled.reshape({x.size(0), 2 * x.size(1), 2 * x.size(2), x.size(3)}));
  };
}

/// Undoes the normalisation of the latents, and mixes their channels.
VaeLayer latent_input(const VaeConfig& config, Weights& weights) {
  const std::int64_t channels = config.latent_channels;
  const Linear mix = pointwise(weights, "post_quant_conv", {channels, channels, 1, 1, 1});
  return [mix, mean = at::tensor(config.latent_mean).to(mix.bias.options()),
          deviation = at::tensor(config.latent_deviation).to(mix.bias.options())](
             const at::Tensor& x) { return mix(at::addcmul(mean, x, deviation)); };
}

}  // namespace

VaeDecoder::VaeDecoder(const VaeConfig& config, Weights& weights) {
  std::int64_t width = config.base_width * config.multipliers.back();
  layers_ = {latent_input(config, weights),
             causal_convolution(weights, "decoder.conv_in", config.latent_channels, width),
             residual_block(weights, "decoder.mid_block.resnets.0", width, width),
             pixel_attention(weights, "decoder.mid_block.attentions.0", width),
             residual_block(weights, "decoder.mid_block.resnets.1", width, width)};

  const std::size_t levels = config.multipliers.size();
  for (std::size_t level = 0; level < levels; ++level) {
    const std::string name = fmt::format("decoder.up_blocks.{}", level);
    const std::int64_t out = config.base_width * config.multipliers[levels - 1 - level];
    for (std::int64_t block = 0; block <= config.residual_blocks; ++block) {
      layers_.push_back(
          residual_block(weights, fmt::format("{}.resnets.{}", name, block), width, out));
      width = out;
    }
    if (level + 1 < levels) {
      layers_.push_back(upsampler(weights, name + ".upsamplers.0.resample.1", width));
      width /= 2;
    }
  }
  layers_.push_back(activated_convolution(weights, "decoder", "_out", width, 3));
}

at::Tensor VaeDecoder::decode(const at::Tensor& latents) const {
  at::Tensor x = latents;
  for (const Layer& layer : layers_) {
    x = layer(x);
  }
  return x.clamp_(-1, 1).add_(1).mul_(0.5);
}

}  // namespace torchlap::models::qwen_image
