#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchlap/run/pipeline.hpp"

#include "torchlap/export.hpp"

/// The reference models that the `torchlap` command times, in the CMake target `torchlap::models`.
namespace torchlap::models {

/// A language model of the GPT-2, Llama, Mistral, Phi-3, Qwen2 or Qwen3 family.
struct Checkpoint {
  /// A Hugging Face folder, a hub name, or "small": a built-in Llama with seeded weights.
  std::string name = "small";
  /// Reads config.json alone. Weights are seeded, and each byte of text is a token.
  bool random_weights = false;
};

/// How the next token is chosen.
struct Sampling {
  /// 0 takes the likeliest token.
  double temperature = 0;
  /// Above 0, only so many of the likeliest tokens can be drawn.
  std::int64_t top_k = 0;
  /// Only the fewest likeliest tokens that together have this probability can be drawn.
  double top_p = 1;
};

/// A language model, and how much it generates.
struct LlmOptions {
  /// By default the built-in "small".
  Checkpoint checkpoint{};
  /// By default the likeliest token.
  Sampling sampling{};
  /// Tokens to generate for each prompt. By default 32, or all that `max_length` allows.
  std::optional<std::int64_t> max_new_tokens{};
  /// A limit on the prompt and the new tokens together.
  std::optional<std::int64_t> max_length{};
};

/// Generates from each workload's prompts as one left-padded batch, past any end token, so that
/// every backend does the same work. A workload with no prompts gets `batch` (1) built-in ones of
/// uneven length, the longest of `prompt_length` tokens: by default 128, or 8192 with
/// `long_context=on`, as far as the context has room. The parameter `kv_cache=off` recomputes all
/// tokens at every step, and `compile=on` decodes from graphs where the device has them.
///
/// Its `load` throws InputError for a bad checkpoint, or if no workload leaves room to generate.
TORCHLAP_API std::shared_ptr<Pipeline> llm_pipeline(LlmOptions options);

/// What `generate` made of one prompt.
struct Generation {
  /// The prompt's tokens, without padding.
  std::vector<std::int64_t> prompt_ids{};
  /// The new tokens, with the end token if the model gave one.
  std::vector<std::int64_t> output_ids{};
  /// Of the new tokens, without the end token.
  std::string text{};
};

/// Where and how `generate` runs the model.
struct GenerateOptions {
  /// Where the weights are loaded.
  at::Device device = at::kCPU;
  /// By default fp32 on the CPU and bf16 elsewhere.
  std::optional<at::ScalarType> dtype{};
  /// For sampling, and for seeded weights.
  std::uint64_t seed = 0;
  /// Ends each output at the model's end token. False generates to the limit.
  bool stop_at_eos = true;
};

/// Loads the model and continues the prompts as one batch, on this thread's attention kernel.
/// Throws InputError for a bad checkpoint or a prompt that leaves no room.
TORCHLAP_API std::vector<Generation> generate(const LlmOptions& llm,
                                              const std::vector<std::string>& prompts,
                                              const GenerateOptions& options = {});

}  // namespace torchlap::models
