#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace torchlap::models {

/// A regular expression over Unicode text.
class Pattern {
 public:
  /// Throws InputError.
  Pattern(const std::string& expression, const std::string& source);

  /// Adds the matches in valid UTF-8 `text`, and what lies between them, to `pieces`.
  void split(std::string_view text, std::vector<std::string_view>& pieces) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace torchlap::models
