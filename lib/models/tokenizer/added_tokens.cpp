#include "models/tokenizer/added_tokens.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

#include "core/unicode.hpp"

namespace torchlap::models {
namespace {

bool is_white_space(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return (code >= U'\t' && code <= U'\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::size_t leading_space_bytes(std::string_view text) {
  std::size_t at = 0;
  while (at < text.size()) {
    const detail::CodePoint point = detail::decode_utf8(text.substr(at));
    if (!is_white_space(point.value)) {
      break;
    }
    at += point.bytes;
  }
  return at;
}

std::string_view without_trailing_space(std::string_view text) {
  std::size_t end = 0;
  for (std::size_t at = 0; at < text.size();) {
    const detail::CodePoint point = detail::decode_utf8(text.substr(at));
    at += point.bytes;
    if (!is_white_space(point.value)) {
      end = at;
    }
  }
  return text.substr(0, end);
}

}  // namespace

void AddedTokens::add(Token token) {
  if (token.text.empty()) {
    return;
  }
  std::vector<Token>& group = tokens_[static_cast<unsigned char>(token.text[0])];
  const auto shorter = std::ranges::partition_point(
      group, [&](const Token& other) { return other.text.size() >= token.text.size(); });
  group.insert(shorter, std::move(token));
}

const AddedTokens::Token* AddedTokens::token_at(std::string_view text) const {
  const std::vector<Token>& group = tokens_[static_cast<unsigned char>(text[0])];
  const auto found =
      std::ranges::find_if(group, [&](const Token& token) { return text.starts_with(token.text); });
  return found == group.end() ? nullptr : &*found;
}

std::vector<AddedTokens::Piece> AddedTokens::split(std::string_view text) const {
  std::vector<Piece> pieces;
  const auto add_plain = [&](std::string_view plain) {
    if (!plain.empty()) {
      pieces.push_back({.text = plain});
    }
  };
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Token* token = token_at(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    // A token of white space is found even in what the one before it has stripped.
    const std::string_view plain = text.substr(done, std::max(at, done) - done);
    add_plain(token->strip_left ? without_trailing_space(plain) : plain);
    pieces.push_back({.id = token->id});
    at += token->text.size();
    done = at + (token->strip_right ? leading_space_bytes(text.substr(at)) : 0);
  }
  add_plain(text.substr(done));
  return pieces;
}

}  // namespace torchlap::models
