#include "models/tokenizer/tokenizer.hpp"

#include <algorithm>

#include "core/unicode.hpp"
#include "fuzz/fuzz.hpp"

namespace torchlap::fuzz {

/// The first line is a tokenizer.json, and the rest a text for it.
void tokenizer(std::string_view bytes) {
  const std::size_t split = std::min(bytes.find('\n'), bytes.size());
  const auto parsed = models::parse_tokenizer(bytes.substr(0, split), "tokenizer");
  const models::Tokens tokens = parsed->encode(bytes.substr(split));
  expect(std::ranges::all_of(tokens, [](std::int64_t id) { return id >= 0; }));
  const std::string decoded = parsed->decode(tokens);
  expect(detail::valid_utf8(decoded) == decoded);
}

}  // namespace torchlap::fuzz
