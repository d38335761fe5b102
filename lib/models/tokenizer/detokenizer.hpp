#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/json.hpp"

namespace torchlap::models {

/// The "decoder" of a byte-fallback tokenizer.json, which turns tokens' texts into plain text.
class Detokenizer {
 public:
  using Texts = std::vector<std::string>;

  /// Throws InputError.
  Detokenizer(const detail::SortedJson& stage, const std::string& source);

  std::string operator()(Texts texts) const;

 private:
  std::vector<std::function<void(Texts&)>> steps_;
  /// With no decoder at all, the tokenizers library puts spaces between tokens.
  std::string separator_;
};

}  // namespace torchlap::models
