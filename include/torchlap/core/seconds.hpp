#pragma once

#include <chrono>

namespace torchlap {

/// A duration. Any `std::chrono` duration converts to it.
using Seconds = std::chrono::duration<double>;

}  // namespace torchlap
