#include "models/decoder/rope.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace torchlap::models {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;

/// How much of each frequency stays unscaled, from 0 to 1. Llama 3 blends by turns.
at::Tensor llama3_kept(const RopeScaling& scaling, const at::Tensor& plain) {
  const at::Tensor turns = plain * (scaling.original_context / kFullTurn);
  return ((turns - scaling.low_turns) / (scaling.high_turns - scaling.low_turns)).clamp(0, 1);
}

/// Likewise. YaRN blends by the frequency's index.
at::Tensor yarn_kept(const RopeScaling& scaling, double theta, std::int64_t frequencies) {
  const auto count = static_cast<double>(frequencies);
  const auto index_with = [&](double turns) {
    return count * std::log(scaling.original_context / (turns * kFullTurn)) / std::log(theta);
  };
  const double fast = index_with(scaling.high_turns);
  const double slow = index_with(scaling.low_turns);
  const double first = std::max(scaling.truncate ? std::floor(fast) : fast, 0.0);
  // transformers bounds it by the dimensions, which are twice the frequencies.
  const double last = std::min(scaling.truncate ? std::ceil(slow) : slow, 2 * count - 1);
  const double width = last == first ? 1e-3 : last - first;
  return 1 - ((at::arange(frequencies, at::kFloat) - first) / width).clamp(0, 1);
}

at::Tensor scaled_frequencies(const DecoderConfig& config, const at::Tensor& plain) {
  const RopeScaling& scaling = config.rope_scaling;
  switch (scaling.kind) {
    case RopeScaling::Kind::linear:
      return plain / scaling.factor;
    case RopeScaling::Kind::llama3:
      return at::lerp(plain / scaling.factor, plain, llama3_kept(scaling, plain));
    case RopeScaling::Kind::yarn:
      return at::lerp(plain / scaling.factor, plain,
                      yarn_kept(scaling, config.rope_theta, plain.numel()));
    case RopeScaling::Kind::longrope:
      return plain / at::tensor(scaling.short_factors, at::kFloat);
    case RopeScaling::Kind::none:
      break;
  }
  return plain;
}

}  // namespace

Rope::Rope(const DecoderConfig& config, at::Device device)
    : short_context_(config.rope_scaling.short_context()),
      amplitude_(config.rope_scaling.amplitude) {
  const std::int64_t dims = config.head_dim - config.unrotated_dims;
  const at::Tensor exponents = at::arange(0, dims, 2, at::kFloat) / dims;
  const at::Tensor plain = at::pow(config.rope_theta, exponents).reciprocal();
  const auto both_halves = [&](const at::Tensor& half) {
    return at::cat({-half, half}).to(device);
  };
  frequencies_ = both_halves(scaled_frequencies(config, plain));
  if (short_context_ > 0) {
    long_frequencies_ =
        both_halves(plain / at::tensor(config.rope_scaling.long_factors, at::kFloat));
  }
}

std::pair<at::Tensor, at::Tensor> Rope::cos_sin(const at::Tensor& positions,
                                                at::ScalarType dtype) const {
  const at::Tensor column = positions.view({-1, 1, 1});
  at::Tensor angles = column * frequencies_;
  if (long_frequencies_.defined()) {
    angles =
        at::where(column >= short_context_, (column - short_context_) * long_frequencies_, angles);
  }
  const auto finish = [&](const at::Tensor& wave) {
    return (amplitude_ == 1 ? wave : wave * amplitude_).to(dtype);
  };
  return {finish(angles.cos()), finish(angles.sin())};
}

void apply_rope(const at::Tensor& heads, const at::Tensor& cos, const at::Tensor& sin) {
  const std::int64_t dims = cos.size(2);
  const at::Tensor rotated = dims == heads.size(2) ? heads : heads.narrow(2, 0, dims);
  const at::Tensor swapped = rotated.roll(dims / 2, 2);
  rotated.mul_(cos).addcmul_(swapped, sin);
}

std::int64_t position_offset(const DecoderConfig& config, std::int64_t length) {
  const std::int64_t short_context = config.rope_scaling.short_context();
  return length > short_context ? short_context : 0;
}

at::Tensor offset_positions(const DecoderConfig& config, const at::Tensor& positions) {
  const std::int64_t short_context = config.rope_scaling.short_context();
  if (short_context == 0) {
    return positions;
  }
  return at::where(positions.amax(1, /*keepdim=*/true) >= short_context, positions + short_context,
                   positions);
}

}  // namespace torchlap::models
