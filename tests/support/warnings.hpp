#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace torchlap::testing {

inline bool mentions(const std::vector<std::string>& texts, std::string_view part) {
  return std::ranges::any_of(
      texts, [&](const std::string& text) { return text.find(part) != std::string::npos; });
}

}  // namespace torchlap::testing
