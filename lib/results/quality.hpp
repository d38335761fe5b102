#pragma once

#include "torchlap/results/results.hpp"

// The study's bar for what a backend may lose.
namespace torchlap::detail {

inline constexpr std::string_view kMeasureQuality = "measure";

/// Throws InputError unless the text is "", "measure" or a list of limits.
void require_valid_quality(const std::string& bar);

/// Why the cell is past the bar, or "".
TORCHLAP_API std::string why_too_lossy(const CellResult& cell, const std::string& bar);

/// For one cell that was checked on several ranks or launches: takes over what `other` found, if it
/// differs from the baseline by more.
void keep_worse_loss(CellResult& cell, const CellResult& other);

/// Makes each timed cell `ok` or `too_lossy`, with the reason, by `results.quality`.
void apply_quality(Results& results);

/// Whether the cell loses something that nobody has accepted, so that it must not be chosen.
bool is_unaccepted_loss(const Results& results, const CellResult& cell);

}  // namespace torchlap::detail
