#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>
#include <string>
#include <vector>

#include "torchlap/core/text.hpp"

namespace torchlap::command {

/// As `printable`, but line breaks stay.
inline std::string printable_lines(const std::string& text) {
  std::vector<std::string> lines;
  for (const auto line : std::views::split(text, '\n')) {
    lines.push_back(printable(std::string(line.begin(), line.end())));
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

}  // namespace torchlap::command
