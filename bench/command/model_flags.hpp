#pragma once

#include <string>
#include <vector>

#include "torchlap/cli/command.hpp"
#include "torchlap/models/llm.hpp"

namespace torchlap::command {

/// No count of tokens, blocks or requests may pass this.
inline constexpr double kMaxCount = 1 << 24;

/// The flags of every subcommand that runs a language model, followed by `more`.
inline std::vector<Flag> model_flags(models::Checkpoint& checkpoint, models::Sampling& sampling,
                                     const std::vector<Flag>& more) {
  std::vector<Flag> flags{
      {"--checkpoint,--model NAME", &checkpoint.name,
       "A Hugging Face folder or hub name, or the built-in model 'small'"},
      {"--random-weights", &checkpoint.random_weights,
       "Read only config.json, and seed the weights"},
      {"--temperature", &sampling.temperature,
       "0 takes the likeliest token; above 0, tokens are drawn", 0},
      {"--top-k", &sampling.top_k, "Draw from so many of the likeliest tokens; 0 for all", 0},
      {"--top-p", &sampling.top_p, "Draw from the likeliest tokens with this total probability", 0,
       1}};
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

/// The model's name in results and history. Seeded weights are another model.
inline std::string model_name(const models::Checkpoint& checkpoint) {
  return checkpoint.random_weights ? checkpoint.name + " (random weights)" : checkpoint.name;
}

inline Params sampling_facts(const models::Sampling& sampling) {
  return {
      {"temperature", sampling.temperature}, {"top_k", sampling.top_k}, {"top_p", sampling.top_p}};
}

inline constexpr const char* kIdleCompile =
    "--compile had no effect: the CPU has no graphs to replay";

/// A warning for each of those flags that was given and changes nothing.
inline std::vector<std::string> idle_model_flags(const models::Checkpoint& checkpoint,
                                                 const models::Sampling& sampling) {
  std::vector<std::string> warnings;
  const models::Sampling defaults;
  if (sampling.temperature == 0 && sampling.top_k != defaults.top_k) {
    warnings.emplace_back("--top-k had no effect: at temperature 0 the likeliest token is taken");
  }
  if (sampling.temperature == 0 && sampling.top_p != defaults.top_p) {
    warnings.emplace_back("--top-p had no effect: at temperature 0 the likeliest token is taken");
  }
  if (checkpoint.random_weights && checkpoint.name == models::Checkpoint().name) {
    warnings.emplace_back("--random-weights had no effect: the built-in model has no others");
  }
  return warnings;
}

/// Sets the value, if there is one.
template <class T>
void set_given(Params& params, const char* name, const std::optional<T>& value) {
  if (value) {
    params.set(name, *value);
  }
}

}  // namespace torchlap::command
