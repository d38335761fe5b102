#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace torchlap::models {

/// A regular expression over Unicode text.
class Pattern {
 public:
  /// What lies between matches.
  enum class Gaps : std::uint8_t { kept, dropped };

  /// Throws InputError.
  Pattern(const std::string& expression, const std::string& source);

  /// Adds the matches in valid UTF-8 `text`, and the gaps if they are kept, to `pieces`.
  void split(std::string_view text, Gaps gaps, std::vector<std::string_view>& pieces) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace torchlap::models
