#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace torchlap::testing {

template <class Text>
bool mentions(const std::vector<Text>& texts, std::string_view part) {
  return std::ranges::any_of(
      texts, [&](const std::string& text) { return text.find(part) != std::string::npos; });
}

}  // namespace torchlap::testing
