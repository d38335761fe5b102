#include "results/foreign_json.hpp"

#include <algorithm>
#include <array>

namespace torchlap::detail {

Json parse_foreign_json(std::string_view text, const std::string& source) {
  constexpr std::array<std::string_view, 4> kNotFinite{"NaN", "-NaN", "Infinity", "-Infinity"};
  std::string strict;
  strict.reserve(text.size());
  bool quoted = false;
  while (!text.empty()) {
    const char c = text.front();
    const auto word = quoted || (c != 'N' && c != 'I' && c != '-')
                          ? kNotFinite.end()
                          : std::ranges::find_if(kNotFinite, [&](std::string_view w) {
                              return text.starts_with(w);
                            });
    if (word != kNotFinite.end()) {
      strict += "null";
      text.remove_prefix(word->size());
      continue;
    }
    const std::string_view next = text.substr(0, quoted && c == '\\' ? 2 : 1);
    quoted = quoted != (c == '"');
    strict += next;
    text.remove_prefix(next.size());
  }
  return parse_json(strict, source);
}

}  // namespace torchlap::detail
