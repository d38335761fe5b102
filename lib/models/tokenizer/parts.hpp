#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/json.hpp"

namespace torchlap::models {

/// The parts of a tokenizer.json's stage, which may be null, one part, or a Sequence with its parts
/// under `list`.
std::vector<detail::SortedJson> parts_of(const detail::SortedJson& stage, const char* list);

/// Throws InputError.
[[noreturn]] void refuse_part(const std::string& source, std::string_view stage,
                              const detail::SortedJson& part);

/// Puts `to` wherever a text has `from`, which is not empty.
struct Replacement {
  std::string from;
  std::string to;

  std::string operator()(std::string_view text) const;
};

/// Of a Replace part. Throws InputError unless its pattern is plain text.
Replacement read_replacement(const detail::SortedJson& part, std::string_view stage,
                             const std::string& source);

/// SentencePiece's way to write a space, which it may also put before a text.
struct Metaspace {
  std::string sign;
  /// Whether it goes before the text's start, and before what follows an added token.
  bool before_first;
  bool before_later;
  /// Whether a word starts at each sign.
  bool splits;
};

/// Throws InputError.
Metaspace read_metaspace(const detail::SortedJson& part, std::string_view stage,
                         const std::string& source);

}  // namespace torchlap::models
