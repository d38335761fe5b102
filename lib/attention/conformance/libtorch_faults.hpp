#pragma once

#include "attention/reference.hpp"

namespace torchlap::attention::detail {

/// The known fault of libtorch that this call would meet, if there is one.
std::optional<std::string> libtorch_fault(const Kernel& kernel, const Problem& problem,
                                          const Inputs& inputs, EmptyRows empty_rows);

}  // namespace torchlap::attention::detail
