#pragma once

#include <string>

#include "torchlap/export.hpp"

// The build takes the project's version from here.
// NOLINTBEGIN(modernize-macro-to-enum): they are for #if
/// The headers' version is MAJOR.MINOR.PATCH. `torchlap::version()` gives the loaded library's.
#define TORCHLAP_VERSION_MAJOR 0
/// The libraries' names end in it, as a new one needs your program compiled again.
#define TORCHLAP_VERSION_MINOR 3
/// The last of the three numbers.
#define TORCHLAP_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

namespace torchlap {

/// Of the library that is loaded, as in "0.3.0".
TORCHLAP_API std::string version();

}  // namespace torchlap
