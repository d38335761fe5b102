#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace torchlap::models {

using Tokens = std::vector<std::int64_t>;

class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  /// With the special tokens of the file's template, such as BOS. Broken UTF-8 counts as U+FFFD.
  virtual Tokens encode(std::string_view text) const = 0;
  /// Valid UTF-8. Ids that the vocabulary lacks give nothing.
  virtual std::string decode(std::span<const std::int64_t> tokens) const = 0;
};

/// A byte-level or byte-fallback BPE `tokenizer.json`. Throws InputError, also for any other kind.
std::unique_ptr<Tokenizer> read_tokenizer(const std::filesystem::path& file);
std::unique_ptr<Tokenizer> parse_tokenizer(std::string_view json, const std::string& source);

/// A token a byte, with ids below 256, for models with seeded weights.
std::unique_ptr<Tokenizer> byte_tokenizer();

}  // namespace torchlap::models
