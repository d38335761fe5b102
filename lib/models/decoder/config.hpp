#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace torchlap::models {

enum class Family : std::uint8_t { gpt2, llama, qwen2, qwen3 };
enum class Activation : std::uint8_t { silu, gelu, gelu_tanh, relu };

/// Slows RoPE's frequencies by `factor`: all of them, or Llama 3's way, the low ones alone.
struct RopeScaling {
  double factor = 1;
  /// Above 0 for Llama 3's way.
  double original_context = 0;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
};

struct DecoderConfig {
  Family family = Family::llama;
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
  std::int64_t layers = 0;
  std::int64_t width = 0;
  std::int64_t mlp_width = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  Activation activation = Activation::silu;
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;
  RopeScaling rope_scaling{};
  /// Beside those that the family always has: all of GPT-2's, and Qwen2's on Q, K and V.
  bool attention_bias = false;
  bool mlp_bias = false;
  bool tied_embeddings = false;
  /// The keys that a layer in `windowed` sees.
  std::int64_t window = 0;
  /// By layer, or empty when none is.
  std::vector<bool> windowed{};
  std::vector<std::int64_t> end_tokens{};
  /// What the file asks for and the decoder leaves out, for every result to carry.
  std::vector<std::string> warnings{};
};

/// A transformers `config.json`. Of Qwen2.5-VL it gives the text tower. Throws InputError, also for
/// an architecture or a setting that the decoder lacks.
DecoderConfig read_decoder_config(const std::filesystem::path& file);

/// The `eos_token_id` of a `config.json` or a `generation_config.json`. Throws InputError.
std::vector<std::int64_t> read_end_tokens(const std::filesystem::path& file);

}  // namespace torchlap::models
