#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.hpp"
#include "models/tokenizer/parts.hpp"
#include "models/tokenizer/pattern.hpp"

namespace torchlap::models {

/// The "pre_tokenizer" of a tokenizer.json. It cuts a text into words, which no token spans.
class PreTokenizer {
 public:
  /// Throws InputError.
  PreTokenizer(const detail::SortedJson& stage, const std::string& source);

  bool is_byte_level() const { return is_byte_level_; }
  /// `is_first` says that nothing comes before the text, not even an added token.
  std::vector<std::string> words(std::string_view text, bool is_first) const;

 private:
  struct Split {
    Pattern pattern;
    Pattern::Gaps gaps = Pattern::Gaps::kept;
    bool prefix_space = false;
  };

  static Split read_split(const detail::SortedJson& part, const std::string& source);

  std::optional<Metaspace> metaspace_;
  std::vector<Split> splits_;
  bool is_byte_level_ = false;
};

}  // namespace torchlap::models
