#pragma once

#include <string>
#include <vector>

#include "schedule/runner.hpp"

namespace torchlap::detail {

/// Where the cells' identities show that they did not run as the user would think: a parameter that
/// none read, a dtype that none had, or outputs that require gradients.
std::vector<std::string> setup_warnings(const Plan& plan, const Results& results,
                                        const std::string& requested_dtype);

}  // namespace torchlap::detail
