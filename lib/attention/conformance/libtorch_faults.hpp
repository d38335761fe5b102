#pragma once

#include "attention/reference.hpp"

namespace torchlap::attention::detail {

/// The known fault of libtorch that this call would meet, if there is one.
std::optional<std::string> libtorch_fault(const Kernel& kernel, const Problem& problem,
                                          const Inputs& inputs, EmptyRows empty_rows);

/// Whether the call is causal with a scale of 0 or below, and runs a fused kernel of libtorch.
bool meets_scale_fault(const Problem& problem, const std::function<void()>& call);

}  // namespace torchlap::attention::detail
