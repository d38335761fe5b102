#include "models/decoder/config.hpp"

#include <fmt/format.h>

#include "core/json.hpp"
#include "models/decoder/rope_settings.hpp"
#include "models/decoder/settings.hpp"

namespace torchlap::models {
namespace {

using detail::Json;

constexpr std::int64_t kMaxConfigCount = 4096;

Activation activation_of(const Settings& settings, const char* key, Activation fallback) {
  return settings.choice<Activation>(key,
                                     {{"silu", Activation::silu},
                                      {"swish", Activation::silu},
                                      {"gelu", Activation::gelu},
                                      {"gelu_new", Activation::gelu_tanh},
                                      {"gelu_pytorch_tanh", Activation::gelu_tanh},
                                      {"relu", Activation::relu}},
                                     fallback);
}

void read_gpt2_settings(const Settings& settings, DecoderConfig& config) {
  config.context = settings.size("n_positions");
  config.layers = settings.size("n_layer", kMaxConfigCount);
  config.width = settings.size("n_embd");
  config.mlp_width = settings.size_or("n_inner", 4 * config.width);
  config.kv_heads = config.heads = settings.size("n_head", kMaxConfigCount);
  config.head_dim = config.width / config.heads;
  config.activation = activation_of(settings, "activation_function", Activation::gelu_tanh);
  config.norm_epsilon = settings.real("layer_norm_epsilon", 1e-5);
  if (config.width % config.heads != 0) {
    settings.reject("n_head", "a divisor of n_embd");
  }
  if (!settings.flag("scale_attn_weights", true)) {
    settings.refuse("scale_attn_weights", "true");
  }
  if (settings.flag("scale_attn_by_inverse_layer_idx", false)) {
    settings.refuse("scale_attn_by_inverse_layer_idx", "false");
  }
}

/// 0 for none.
std::int64_t window_of(const Settings& settings, Family family) {
  constexpr std::int64_t kUsualWindow = 4096;
  const bool is_read = family == Family::phi3 || family == Family::mistral ||
                       (family != Family::llama && settings.flag("use_sliding_window", false));
  if (!is_read || settings.is_null("sliding_window")) {
    return 0;
  }
  return settings.size_or("sliding_window", family == Family::phi3 ? 0 : kUsualWindow);
}

bool is_windowed(const Settings& settings, Family family, std::int64_t layer) {
  if (family != Family::phi3 && settings.has("layer_types")) {
    const Json& type = settings.at("layer_types").at(layer);
    if (type != "sliding_attention" && type != "full_attention") {
      settings.refuse("layer_types", "only full_attention and sliding_attention");
    }
    return type == "sliding_attention";
  }
  return family == Family::phi3 || family == Family::mistral ||
         layer >= detail::json_count(settings.at("max_window_layers"), "max_window_layers");
}

void read_window_settings(const Settings& settings, DecoderConfig& config) {
  config.window = window_of(settings, config.family);
  for (std::int64_t layer = 0; config.window > 0 && layer < config.layers; ++layer) {
    config.windowed.push_back(is_windowed(settings, config.family, layer));
  }
}

void read_llama_settings(const Settings& settings, DecoderConfig& config) {
  config.context = settings.size("max_position_embeddings");
  config.layers = settings.size("num_hidden_layers", kMaxConfigCount);
  config.width = settings.size("hidden_size");
  config.mlp_width = settings.size("intermediate_size");
  config.heads = settings.size("num_attention_heads", kMaxConfigCount);
  const bool defaults_to_eight =
      config.family == Family::mistral && !settings.is_null("num_key_value_heads");
  config.kv_heads = settings.size_or("num_key_value_heads", defaults_to_eight ? 8 : config.heads);
  config.head_dim = settings.size_or(
      "head_dim", config.family == Family::qwen3 ? 128 : config.width / config.heads,
      kMaxConfigCount);
  config.activation = activation_of(settings, "hidden_act", Activation::silu);
  config.norm_epsilon = settings.real("rms_norm_eps", config.family == Family::phi3 ? 1e-5 : 1e-6);
  config.attention_bias = (config.family == Family::llama || config.family == Family::qwen3) &&
                          settings.flag("attention_bias", false);
  config.mlp_bias = config.family == Family::llama && settings.flag("mlp_bias", false);
  if (config.heads % config.kv_heads != 0) {
    settings.reject("num_key_value_heads", "a divisor of num_attention_heads");
  }
  if (config.head_dim == 0 || config.head_dim % 2 != 0) {
    settings.reject(settings.has("head_dim") ? "head_dim" : "hidden_size", "an even head size");
  }
  read_rope_settings(settings, config);
  read_window_settings(settings, config);
}

/// Quantized weights are refused as they load, but seeded ones never come from a file.
void warn_of_quantization(const Settings& whole, const Settings& text, DecoderConfig& config) {
  for (const char* key : {"quantization_config", "compression_config", "quantization"}) {
    if (whole.has(key) || text.has(key)) {
      config.quantized = true;
      config.warnings.push_back(
          fmt::format("the model's {} was not applied: it ran dense, in the study's dtype", key));
      return;
    }
  }
}

}  // namespace

std::vector<std::int64_t> read_end_tokens(const std::filesystem::path& file) {
  const Settings settings(detail::read_json(file), file.string());
  std::vector<std::int64_t> tokens;
  if (settings.has("eos_token_id")) {
    for (const Json& id : settings.at("eos_token_id")) {  // a lone number iterates as itself
      if (!id.is_number_integer()) {
        settings.reject("eos_token_id", "a token id or a list of them");
      }
      tokens.push_back(id.get<std::int64_t>());
    }
  }
  return tokens;
}

DecoderConfig read_decoder_config(const std::filesystem::path& file) {
  const Settings whole(detail::read_json(file), file.string());
  return detail::reading_json(file.string(), [&] {
    DecoderConfig config;
    config.family = whole.choice<Family>("model_type", {{"gpt2", Family::gpt2},
                                                        {"llama", Family::llama},
                                                        {"mistral", Family::mistral},
                                                        {"phi3", Family::phi3},
                                                        {"qwen2", Family::qwen2},
                                                        {"qwen3", Family::qwen3},
                                                        {"qwen2_5_vl", Family::qwen2},
                                                        {"qwen2_5_vl_text", Family::qwen2}});
    const Settings settings = whole.has("text_config") ? whole.inner("text_config") : whole;
    config.vocabulary = settings.size("vocab_size");
    config.tied_embeddings = whole.flag(
        "tie_word_embeddings", settings.flag("tie_word_embeddings", config.family == Family::gpt2));
    config.end_tokens = read_end_tokens(file);
    warn_of_quantization(whole, settings, config);
    if (config.family == Family::gpt2) {
      read_gpt2_settings(settings, config);
    } else {
      read_llama_settings(settings, config);
    }
    return config;
  });
}

}  // namespace torchlap::models
