#include <algorithm>

#include "core/unicode.hpp"
#include "fuzz/fuzz.hpp"
#include "models/llm/prompt_forms.hpp"

namespace torchlap::fuzz {

void prompts(std::string_view bytes) {
  const std::string_view extension = bytes.substr(0, bytes.find('\n'));
  const auto found =
      models::parse_prompts(bytes.substr(std::min(extension.size() + 1, bytes.size())),
                            "prompts" + std::string(extension), "");
  expect(!found.empty());
  for (const models::Prompt& prompt : found) {
    expect(detail::valid_utf8(prompt.text) == prompt.text && prompt.output_tokens.value_or(1) > 0);
  }
}

}  // namespace torchlap::fuzz
