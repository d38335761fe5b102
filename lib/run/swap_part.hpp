#pragma once

#include "torchlap/run/backend.hpp"

namespace torchlap::detail {

/// The backend part TARGET=KERNEL, or nothing if TARGET names no operator or layer. Throws
/// InputError.
std::optional<Backend> swap_part(const std::string& target, const std::string& kernel);

}  // namespace torchlap::detail
