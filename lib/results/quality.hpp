#pragma once

#include "torchlap/results/results.hpp"

// The study's bar for what a backend may lose.
namespace torchlap::detail {

/// Throws InputError unless the text is "", "measure" or a list of limits.
void require_valid_quality(const std::string& bar);

/// Makes each timed cell `ok` or `too_lossy`, with the reason, by `results.quality`.
void apply_quality(Results& results);

/// Whether the cell loses something that nobody has accepted, so that it must not be chosen.
bool is_unaccepted_loss(const Results& results, const CellResult& cell);

}  // namespace torchlap::detail
