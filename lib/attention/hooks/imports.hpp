#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

// The functions that a loaded library takes from others. Changing where it finds one needs no
// preloading, and does not depend on the order in which the program was linked.
namespace torchlap::attention::detail {

struct Import {
  std::string_view name;
  /// Where the library keeps the function's address.
  void** slot;
};

struct LoadedLibrary {
  bool defines(const char* symbol) const;
  /// A function that is imported in two ways is listed twice.
  std::vector<Import> imports(std::string_view prefix) const;
  /// Changes nothing if the system does not allow the write.
  void rebind(const Import& imported, void* function) const;

  std::filesystem::path path{};
  std::uintptr_t base = 0;
  std::uintptr_t dynamic_section = 0;
  /// The pages that the dynamic loader made read-only once it had filled them.
  std::uintptr_t read_only_begin = 0;
  std::uintptr_t read_only_end = 0;
  void* handle = nullptr;
};

/// Rises whenever the process loads a library.
std::uint64_t libraries_loaded();

/// Each library is wholly loaded, and stays so while it is visited.
void for_each_library(const std::function<void(const LoadedLibrary&)>& visit);

}  // namespace torchlap::attention::detail
