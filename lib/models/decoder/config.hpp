#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace torchlap::models {

enum class Family : std::uint8_t { gpt2, llama, mistral, phi3, qwen2, qwen3 };
enum class Activation : std::uint8_t { silu, gelu, gelu_tanh, relu };

/// How RoPE's frequencies are slowed, to stretch a model past the context that it first learned.
struct RopeScaling {
  enum class Kind : std::uint8_t { none, linear, llama3, yarn, longrope };

  Kind kind = Kind::none;
  double factor = 1;
  double original_context = 0;
  /// In Llama 3 and YaRN, a frequency with fewer turns over the original context is slowed by all
  /// of `factor`, one with more than `high_turns` is kept, and those between are blended.
  double low_turns = 1;
  double high_turns = 4;
  /// Whether YaRN's blend starts and ends at whole dimensions.
  bool truncate = true;
  /// Multiplies the rotated part of queries and keys.
  double amplitude = 1;
  /// LongRoPE's factor for each frequency, in a sequence within `short_context()` and in a longer
  /// one. When a sequence outgrows it, all of its keys and values have to be computed again.
  std::vector<double> short_factors{};
  std::vector<double> long_factors{};

  /// 0 unless the frequencies depend on a sequence's length.
  std::int64_t short_context() const {
    return kind == Kind::longrope ? static_cast<std::int64_t>(original_context) : 0;
  }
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
  /// The last dimensions of each head, which RoPE leaves as they are.
  std::int64_t unrotated_dims = 0;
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
  /// Whether the file says that the stored weights are.
  bool quantized = false;
};

/// A transformers `config.json`. Of Qwen2.5-VL it gives the text tower. Throws InputError, also for
/// an architecture or a setting that the decoder lacks.
DecoderConfig read_decoder_config(const std::filesystem::path& file);

/// The `eos_token_id` of a `config.json` or a `generation_config.json`. Throws InputError.
std::vector<std::int64_t> read_end_tokens(const std::filesystem::path& file);

}  // namespace torchlap::models
