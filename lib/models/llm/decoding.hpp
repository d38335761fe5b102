#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "models/decoder/dense.hpp"
#include "torchlap/models/llm.hpp"

namespace torchlap::models {

inline constexpr std::int64_t kDefaultNewTokens = 32;

/// Throws InputError for a value out of range.
void require_valid(const Sampling& sampling);
/// A token for each row of the logits, on their device and without waiting for it.
at::Tensor choose_tokens(const at::Tensor& logits, const Sampling& sampling,
                         const at::Generator& generator);

/// A left-padded batch with room for its new tokens. It can be decoded again and again.
class Decoding {
 public:
  Decoding(const Decoder& decoder, const std::vector<Tokens>& prompts, std::int64_t new_tokens);

  std::int64_t batch() const { return tokens_.size(0); }
  /// With padding.
  std::int64_t prompt_length() const { return prompt_length_; }
  std::int64_t new_tokens() const { return tokens_.size(1) - prompt_length_; }
  /// The last token is never fed back.
  std::int64_t cache_length() const { return tokens_.size(1) - 1; }

  /// The logits for new token number `step`, [batch, vocabulary]. Steps go in order from 0, each
  /// after `set` of the one before. With an empty cache every step computes all tokens. Steps
  /// that compute one column use `graphs`, which must be of this cache.
  at::Tensor logits(std::int64_t step, const DenseCache& cache,
                    const DenseGraphs* graphs = nullptr) const;
  void set(std::int64_t step, const at::Tensor& tokens) const;
  /// A copy of the new tokens, [batch, new_tokens].
  at::Tensor output() const;

 private:
  const Decoder* decoder_;
  std::int64_t prompt_length_ = 0;
  at::Tensor tokens_;     ///< [batch, prompt_length + new_tokens]
  at::Tensor positions_;  ///< Likewise.
  at::Tensor valid_;      ///< Likewise, on the CPU; undefined when nothing is padding.
  /// They compute all tokens: the first, and each at which a row outgrows LongRoPE's short context.
  std::set<std::int64_t> prefill_steps_{0};
};

/// How many tokens to generate. Throws InputError if some prompt is empty or leaves no room.
std::int64_t tokens_to_generate(const std::vector<Tokens>& prompts, const LlmOptions& options,
                                const DecoderConfig& config);

/// Judges a run whose outputs are "tokens" and "logits". Rounding can change a chosen token and all
/// that follows, so where the tokens differ, `replay` runs again on the baseline's.
std::optional<std::string> check_logits(
    const CheckContext& context, const std::function<Outputs(const at::Tensor& tokens)>& replay);

}  // namespace torchlap::models
