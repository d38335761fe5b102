#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// One field that a spreadsheet takes as text, never as a formula.
std::string csv_text(std::string_view text);
/// Every digit. Empty for a missing value.
std::string csv_number(std::optional<double> value);

/// One row a cell.
std::string to_csv(const Results& results);

}  // namespace torchlap::detail
