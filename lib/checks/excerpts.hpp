#pragma once

#include <functional>
#include <span>

#include "torchlap/results/results.hpp"
#include "torchlap/timing/lap.hpp"

namespace torchlap::detail {

using Detokenize = std::function<std::string(std::span<const std::int64_t>)>;

/// Of the first few outputs that differ: text or tokens from where they part, and the image that is
/// furthest off. Without `detokenize`, tokens are shown as numbers.
std::vector<Excerpt> excerpts_of(const Outputs& outputs, const Outputs& baseline,
                                 const Detokenize& detokenize);

}  // namespace torchlap::detail
