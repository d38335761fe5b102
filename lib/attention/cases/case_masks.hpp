#pragma once

#include <ATen/core/Generator.h>

#include "attention/cases/case.hpp"

namespace torchlap::attention::detail {

/// The mask of a completed case that has one: contiguous, on the CPU.
at::Tensor draw_mask(const CaseSpec& spec, const at::Generator& generator);
/// Whether the mask is too large to draw each element of, so that it repeats one pattern.
bool has_repeating_mask(const CaseSpec& spec);
/// Bool [batch, length] on the CPU: the tokens outside the ranges.
at::Tensor valid_tokens(const PaddedRanges& padding, std::int64_t batch, std::int64_t length);

}  // namespace torchlap::attention::detail
