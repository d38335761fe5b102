#pragma once

#include "attention/reference.hpp"

namespace torchlap::attention::detail {

/// Why the gradients of the query, key and value are wrong, if they are. `upstream` is the
/// output's. Each may also have the relative RMS error `allowed_error`.
std::optional<std::string> gradient_fault(const Problem& problem, const Attend& attend,
                                          const Inputs& inputs, at::Tensor upstream,
                                          double allowed_error);

}  // namespace torchlap::attention::detail
