#pragma once

#include <ATen/core/Generator.h>

#include "attention/cases/case.hpp"
#include "attention/reference.hpp"

namespace torchlap::attention::detail {

/// Values for inputs shaped as `like`, as the case's `values` and `logits` say: fp32, on the CPU,
/// and within the range of the problem's dtype.
Inputs draw_values(const CaseSpec& spec, const Problem& problem, const Inputs& like,
                   const at::Generator& generator);

}  // namespace torchlap::attention::detail
