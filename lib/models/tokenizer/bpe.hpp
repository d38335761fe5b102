#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/json.hpp"
#include "models/tokenizer/tokenizer.hpp"

namespace torchlap::models {

/// A token's id. Throws InputError unless it is a whole number from 0 to 2^31 - 1.
std::int64_t token_id(const detail::SortedJson& value, const std::string& source);

/// Byte-pair encoding: the "model" of a tokenizer.json.
class BytePairs {
 public:
  /// What a word is cut into before it is merged. A character that the vocabulary lacks falls back
  /// to the tokens of its bytes, "<0x00>" to "<0xFF>".
  enum class Alphabet : std::uint8_t { bytes, characters };

  /// Throws InputError.
  BytePairs(const detail::SortedJson& model, Alphabet alphabet, const std::string& source);

  /// Adds the tokens of one word.
  void encode(std::string_view word, Tokens& tokens) const;
  /// Empty for an unknown id. With characters, the token as the vocabulary has it.
  std::string_view bytes_of(std::int64_t id) const;

 private:
  struct Merge {
    std::int64_t rank;
    std::int64_t result;
  };

  std::string spelled_bytes(std::string_view token) const;
  void read_byte_ids(const detail::SortedJson& model, const std::string& source);
  void read_fallback_ids(const detail::SortedJson& model, const std::string& source);
  void read_merges(const detail::SortedJson& merges, const std::string& source);
  const Merge* find_merge(std::int64_t left, std::int64_t right) const;
  Tokens unmerged(std::string_view word) const;

  Alphabet alphabet_;
  std::unordered_map<std::string, std::int64_t> ids_;
  std::unordered_map<std::int64_t, std::string> bytes_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  /// -1 for a byte that is dropped.
  std::array<std::int64_t, 256> byte_ids_{};
  bool whole_words_;
};

}  // namespace torchlap::models
