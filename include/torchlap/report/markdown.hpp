#pragma once

#include <string>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap {

/// A GitHub table, padded so that it also reads well on a terminal. Every cell stays text, whatever
/// bytes it holds. Columns of numbers are aligned right, and short rows are filled with empty
/// cells.
TORCHLAP_API std::string markdown_table(const std::vector<std::string>& header,
                                        const std::vector<std::vector<std::string>>& rows);

}  // namespace torchlap
