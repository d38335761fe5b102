#pragma once

#include <cstdint>

#include "report/document.hpp"
#include "torchlap/results/results.hpp"

// Between two builds the question is what changed, not which to use.
namespace torchlap::detail {

/// Whether the backends are two builds, and were compared somewhere.
bool compares_old_with_new(const Results& results);
/// Slowdowns come first.
Answer change_answer(const Results& results, std::int64_t workloads);

}  // namespace torchlap::detail
