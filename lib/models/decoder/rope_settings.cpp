#include "models/decoder/rope_settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace torchlap::models {
namespace {

using RopeKind = RopeScaling::Kind;

constexpr const char* kOriginalContextKey = "original_max_position_embeddings";

RopeKind scaling_kind(const Settings& rope, Family family) {
  const char* key = rope.has("rope_type") ? "rope_type" : "type";
  if (family == Family::phi3) {
    // Phi-3's first releases called LongRoPE "su" and "yarn".
    return rope.choice<RopeKind>(key,
                                 {{"default", RopeKind::none},
                                  {"longrope", RopeKind::longrope},
                                  {"su", RopeKind::longrope},
                                  {"yarn", RopeKind::longrope}},
                                 RopeKind::none);
  }
  // On text alone, the three axes of "mrope" all hold the token's position.
  return rope.choice<RopeKind>(key,
                               {{"default", RopeKind::none},
                                {"mrope", RopeKind::none},
                                {"linear", RopeKind::linear},
                                {"llama3", RopeKind::llama3},
                                {"yarn", RopeKind::yarn}},
                               RopeKind::none);
}

std::int64_t unrotated_dims_of(const Settings& settings, const Settings& rope,
                               const DecoderConfig& config) {
  const char* key = "partial_rotary_factor";
  const Settings& holder = rope.has(key) ? rope : settings;
  const double share = holder.real(key, 1);
  if (share != 1 && config.family != Family::phi3) {
    holder.refuse(key, "1");
  }
  const auto rotated =
      static_cast<std::int64_t>(static_cast<double>(config.head_dim) * std::min(share, 1.0));
  if (share > 1 || rotated == 0 || rotated % 2 != 0) {
    holder.reject(key, fmt::format("a share that gives an even number of a head's {} dimensions",
                                   config.head_dim));
  }
  return config.head_dim - rotated;
}

double original_context_of(const Settings& settings, const Settings& rope,
                           const DecoderConfig& config) {
  const Settings& holder = settings.has(kOriginalContextKey) ? settings : rope;
  return holder.real(kOriginalContextKey, static_cast<double>(config.context));
}

double yarn_amplitude(const Settings& rope, double factor) {
  const auto growth = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  return rope.real("attention_factor",
                   rope.has("mscale") && rope.has("mscale_all_dim")
                       ? growth(rope.real("mscale")) / growth(rope.real("mscale_all_dim"))
                       : growth(1));
}

void read_yarn(const Settings& settings, const Settings& rope, DecoderConfig& config) {
  if (config.rope_theta <= 1) {
    (rope.has("rope_theta") ? rope : settings).reject("rope_theta", "a number above 1 for YaRN");
  }
  const auto context = static_cast<double>(config.context);
  const double original = original_context_of(settings, rope, config);
  const double factor = rope.real("factor", context / original);
  config.rope_scaling = {.kind = RopeKind::yarn,
                         .factor = factor,
                         .original_context = original,
                         .low_turns = rope.real("beta_slow", 1),
                         .high_turns = rope.real("beta_fast", 32),
                         .truncate = rope.flag("truncate", true),
                         .amplitude = yarn_amplitude(rope, factor)};
  // People turn YaRN on by adding its settings, and leave max_position_embeddings as it was.
  config.context = static_cast<std::int64_t>(
      std::clamp(factor * original, context, static_cast<double>(kMaxConfigSize)));
}

std::vector<double> frequency_factors(const Settings& rope, const char* key, std::int64_t count) {
  const std::string expected = fmt::format("a list of {} numbers above 0", count);
  const detail::Json& list = rope.at(key);
  if (!list.is_array() || std::ssize(list) != count) {
    rope.reject(key, expected);
  }
  for (const detail::Json& value : list) {
    if (!value.is_number() || value.get<double>() <= 0) {
      rope.reject(key, expected);
    }
  }
  return list.get<std::vector<double>>();
}

void read_longrope(const Settings& settings, const Settings& rope, DecoderConfig& config) {
  constexpr std::int64_t kPhi3Context = 4096;
  // transformers overwrites the value among RoPE's settings, even with its default.
  const auto original = static_cast<double>(settings.size_or(kOriginalContextKey, kPhi3Context));
  if (original < 2) {
    settings.reject(kOriginalContextKey, "2 or more");
  }
  const double factor = rope.real("factor", static_cast<double>(config.context) / original);
  const double amplitude = std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(original));
  const std::int64_t frequencies = (config.head_dim - config.unrotated_dims) / 2;
  RopeScaling& scaling = config.rope_scaling;
  scaling.kind = RopeKind::longrope;
  scaling.original_context = original;
  scaling.amplitude = rope.real("attention_factor", amplitude);
  scaling.short_factors = frequency_factors(rope, "short_factor", frequencies);
  scaling.long_factors = frequency_factors(rope, "long_factor", frequencies);
}

}  // namespace

void read_rope_settings(const Settings& settings, DecoderConfig& config) {
  const bool is_older = settings.has("rope_scaling") && !settings.at("rope_scaling").empty();
  const char* key = is_older ? "rope_scaling" : "rope_parameters";
  const Settings rope = settings.has(key) ? settings.inner(key) : settings;
  if (rope.has("full_attention") || rope.has("sliding_attention")) {
    settings.refuse(key, "the same RoPE in every layer");
  }
  config.rope_theta = rope.real("rope_theta", settings.real("rope_theta", 10000));
  config.unrotated_dims = unrotated_dims_of(settings, rope, config);
  const RopeKind kind = scaling_kind(rope, config.family);
  if (kind == RopeKind::linear) {
    config.rope_scaling = {.kind = kind, .factor = rope.real("factor")};
  } else if (kind == RopeKind::llama3) {
    config.rope_scaling = {.kind = kind,
                           .factor = rope.real("factor"),
                           .original_context = original_context_of(settings, rope, config),
                           .low_turns = rope.real("low_freq_factor"),
                           .high_turns = rope.real("high_freq_factor")};
  } else if (kind == RopeKind::yarn) {
    read_yarn(settings, rope, config);
  } else if (kind == RopeKind::longrope) {
    read_longrope(settings, rope, config);
  }
}

}  // namespace torchlap::models
