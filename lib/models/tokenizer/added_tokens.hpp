#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace torchlap::models {

/// Tokens that are taken out of a text whole, before it is cut into words.
class AddedTokens {
 public:
  struct Token {
    std::string text;
    std::int64_t id;
    /// Whether it takes the white space on that side with it.
    bool strip_left;
    bool strip_right;
  };
  /// An added token, or text that has none and is not empty.
  struct Piece {
    std::optional<std::int64_t> id{};
    std::string_view text{};
  };

  void add(Token token);
  /// Of valid UTF-8. Where several tokens match, the first to start is taken, and then the longest.
  std::vector<Piece> split(std::string_view text) const;

 private:
  const Token* token_at(std::string_view text) const;

  /// By first byte, the longest first.
  std::array<std::vector<Token>, 256> tokens_;
};

}  // namespace torchlap::models
