#pragma once

#include <array>
#include <string_view>

#include "attention/hooks/package_source.hpp"

namespace torchlap::attention::detail {

/// A function of libtorch's C interface through which packages call attention.
struct PackageEntry {
  void* replacement(LogSumExpUse use) const {
    return replacements.at(static_cast<std::size_t>(use));
  }

  const char* name;
  /// Functions with its signature, in the order of LogSumExpUse.
  std::array<void*, 3> replacements;
};

/// Null for any other function.
const PackageEntry* find_package_entry(std::string_view name);

}  // namespace torchlap::attention::detail
