#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "models/tokenizer/tokenizer.hpp"

namespace torchlap::models::qwen_image {

/// The tokens of the chat template before the prompt. The transformer does not see them.
inline constexpr std::int64_t kPreambleTokens = 34;
/// The transformer sees at most this many tokens after those.
inline constexpr std::int64_t kMaxTextTokens = 512;

/// Gives the tokens of a prompt inside the chat template.
using PromptTokenizer = std::function<Tokens(const std::string& prompt)>;

/// From a folder with `tokenizer.json`, or with Qwen2's `vocab.json` and `merges.txt`. Throws
/// InputError.
PromptTokenizer read_prompt_tokenizer(const std::filesystem::path& folder);

/// For seeded weights: a token for each word and punctuation mark, which on plain English gives
/// about the lengths that the real tokenizer does.
PromptTokenizer word_tokenizer(std::int64_t vocabulary);

}  // namespace torchlap::models::qwen_image
