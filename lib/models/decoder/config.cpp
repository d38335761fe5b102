#include "models/decoder/config.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/json_count.hpp"
#include "core/unicode.hpp"

namespace torchlap::models {
namespace {

using detail::Json;

constexpr std::int64_t kMaxConfigSize = std::int64_t{1} << 24U;
constexpr std::int64_t kMaxConfigCount = 4096;

/// A JSON object in which null counts as missing, and whose errors name the key.
class Settings {
 public:
  Settings(Json object, std::string source)
      : object_(std::move(object)), source_(std::move(source)) {}

  bool has(const char* key) const { return object_.contains(key) && !object_[key].is_null(); }
  const Json& at(const char* key) const {
    if (!has(key)) {
      throw InputError(fmt::format("{}: \"{}\" is missing", source_, key));
    }
    return object_[key];
  }
  Settings inner(const char* key) const { return {at(key), source_}; }

  std::int64_t size(const char* key, std::int64_t most = kMaxConfigSize) const {
    if (!at(key).is_number_integer() || at(key) < 1 || at(key) > most) {
      reject(key, fmt::format("a whole number from 1 to {}", most));
    }
    return at(key).get<std::int64_t>();
  }
  std::int64_t size_or(const char* key, std::int64_t fallback,
                       std::int64_t most = kMaxConfigSize) const {
    return has(key) ? size(key, most) : fallback;
  }
  double real(const char* key, std::optional<double> fallback = {}) const {
    if (!has(key) && fallback) {
      return *fallback;
    }
    if (!at(key).is_number() || at(key) <= 0) {
      reject(key, "a number above 0");
    }
    return at(key).get<double>();
  }
  bool flag(const char* key, bool fallback) const {
    if (has(key) && !at(key).is_boolean()) {
      reject(key, "true or false");
    }
    return has(key) ? at(key).get<bool>() : fallback;
  }
  template <class T>
  T choice(const char* key, std::initializer_list<std::pair<const char*, T>> choices,
           std::optional<T> fallback = {}) const {
    if (!has(key) && fallback) {
      return *fallback;
    }
    std::string known;
    for (const auto& [name, value] : choices) {
      if (at(key) == name) {
        return value;
      }
      known += fmt::format("{}{}", known.empty() ? "one of " : ", ", name);
    }
    reject(key, known);
  }

  [[noreturn]] void reject(const char* key, const std::string& expected) const {
    throw InputError(fmt::format("{}: \"{}\" is {}, and torchlap needs {}", source_, key,
                                 has(key) ? shorten(detail::dump_json(at(key)), 60) : "missing",
                                 expected));
  }

 private:
  Json object_;
  std::string source_;
};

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
    settings.reject("scale_attn_weights", "true");
  }
  if (settings.flag("scale_attn_by_inverse_layer_idx", false)) {
    settings.reject("scale_attn_by_inverse_layer_idx", "false");
  }
}

void read_rope_settings(const Settings& settings, DecoderConfig& config) {
  config.rope_theta = settings.real("rope_theta", 10000);
  const char* key = settings.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const Settings rope = settings.has(key) ? settings.inner(key) : settings;
  for (const Settings* each : {&settings, &rope}) {
    if (each->real("partial_rotary_factor", 1) != 1) {
      each->reject("partial_rotary_factor", "1");
    }
  }
  config.rope_theta = rope.real("rope_theta", config.rope_theta);
  enum class Kind : std::uint8_t { plain, linear, llama3 };
  // On text alone, the three axes of "mrope" all hold the token's position.
  const Kind kind = rope.choice<Kind>(rope.has("rope_type") ? "rope_type" : "type",
                                      {{"default", Kind::plain},
                                       {"mrope", Kind::plain},
                                       {"linear", Kind::linear},
                                       {"llama3", Kind::llama3}},
                                      Kind::plain);
  if (kind == Kind::linear) {
    config.rope_scaling.factor = rope.real("factor");
  } else if (kind == Kind::llama3) {
    config.rope_scaling = {rope.real("factor"), rope.real("original_max_position_embeddings"),
                           rope.real("low_freq_factor"), rope.real("high_freq_factor")};
  }
}

void read_window_settings(const Settings& settings, DecoderConfig& config) {
  if (!settings.flag("use_sliding_window", false) || !settings.has("sliding_window")) {
    return;
  }
  config.window = settings.size("sliding_window");
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    config.windowed.push_back(settings.has("layer_types")
                                  ? settings.at("layer_types").at(layer) == "sliding_attention"
                                  : layer >=
                                        torchlap::detail::json_count(
                                            settings.at("max_window_layers"), "max_window_layers"));
  }
}

void read_llama_settings(const Settings& settings, DecoderConfig& config) {
  config.context = settings.size("max_position_embeddings");
  config.layers = settings.size("num_hidden_layers", kMaxConfigCount);
  config.width = settings.size("hidden_size");
  config.mlp_width = settings.size("intermediate_size");
  config.heads = settings.size("num_attention_heads", kMaxConfigCount);
  config.kv_heads = settings.size_or("num_key_value_heads", config.heads);
  config.head_dim = settings.size_or(
      "head_dim", config.family == Family::qwen3 ? 128 : config.width / config.heads,
      kMaxConfigCount);
  config.activation = activation_of(settings, "hidden_act", Activation::silu);
  config.norm_epsilon = settings.real("rms_norm_eps", 1e-6);
  config.attention_bias = config.family != Family::qwen2 && settings.flag("attention_bias", false);
  config.mlp_bias = config.family == Family::llama && settings.flag("mlp_bias", false);
  if (config.heads % config.kv_heads != 0) {
    settings.reject("num_key_value_heads", "a divisor of num_attention_heads");
  }
  if (config.head_dim == 0 || config.head_dim % 2 != 0) {
    settings.reject(settings.has("head_dim") ? "head_dim" : "hidden_size", "an even head size");
  }
  read_rope_settings(settings, config);
  if (config.family != Family::llama) {
    read_window_settings(settings, config);
  }
}

/// Quantized weights are refused as they load, but seeded ones never come from a file.
void warn_of_quantization(const Settings& whole, const Settings& text, DecoderConfig& config) {
  for (const char* key : {"quantization_config", "compression_config", "quantization"}) {
    if (whole.has(key) || text.has(key)) {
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
