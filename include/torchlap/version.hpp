#pragma once

#include <string>

#include "torchlap/export.hpp"

// Of the headers. The build takes the project's version from here.
// NOLINTBEGIN(modernize-macro-to-enum): they are for #if
#define TORCHLAP_VERSION_MAJOR 0
#define TORCHLAP_VERSION_MINOR 2
#define TORCHLAP_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

namespace torchlap {

/// Of the library that is loaded, as in "0.2.0".
TORCHLAP_API std::string version();

}  // namespace torchlap
