#include "models/tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <array>

#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::models {
namespace {

std::string pcre_message(int error) {
  std::array<char, 256> text{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

}  // namespace

Pattern::Pattern(const std::string& expression, const std::string& source) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) {
    throw InputError(fmt::format("{}: the pattern '{}' is not valid: {}", source,
                                 shorten(expression, 80), pcre_message(error)));
  }
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
}

void Pattern::split(std::string_view text, Gaps gaps, std::vector<std::string_view>& pieces) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::size_t done = 0;
  while (done < text.size()) {
    const int found = pcre2_match(static_cast<const pcre2_code*>(code_.get()),
                                  reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                                  PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (found == PCRE2_ERROR_NOMATCH) {
      if (gaps == Gaps::kept) {
        pieces.push_back(text.substr(done));
      }
      return;
    }
    if (found < 0) {
      throw InputError("the tokenizer's pattern cannot split this text: " + pcre_message(found));
    }
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    if (bounds[0] < done || bounds[1] <= bounds[0]) {
      throw InputError("the tokenizer's pattern matches backwards");
    }
    if (bounds[0] > done && gaps == Gaps::kept) {
      pieces.push_back(text.substr(done, bounds[0] - done));
    }
    pieces.push_back(text.substr(bounds[0], bounds[1] - bounds[0]));
    done = bounds[1];
  }
}

}  // namespace torchlap::models
