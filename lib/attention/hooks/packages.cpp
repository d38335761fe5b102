#include "attention/hooks/packages.hpp"

#include <ATen/DynamicLibrary.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <torch/version.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "attention/hooks/imports.hpp"
#include "attention/hooks/known_libtorch.hpp"
#include "attention/hooks/package_entries.hpp"
#include "core/files.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::attention::detail {
namespace {

void for_each_package(const std::function<void(const LoadedLibrary&)>& visit) {
  for_each_library([&](const LoadedLibrary& library) {
    if (library.defines("AOTInductorModelContainerRun")) {
      visit(library);
    }
  });
}

std::vector<Import> attention_imports(const LoadedLibrary& package) {
  std::vector<Import> imports = package.imports("aoti_torch_");
  std::erase_if(imports, [](const Import& imported) {
    return imported.name.find("attention") == std::string_view::npos;
  });
  return imports;
}

bool is_rebound(const Import& imported, const PackageEntry& entry) {
  return std::ranges::count(entry.replacements, *imported.slot) > 0;
}

/// libtorch unpacks a package's source beside its library.
std::optional<std::string> source_of(const LoadedLibrary& package) {
  try {
    return torchlap::detail::read_bytes(
        std::filesystem::path(package.path).replace_extension(".cpp"));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

LogSumExpUse log_sum_exp_use_in(const LoadedLibrary& package, const PackageEntry& entry) {
  const std::optional<std::string> source = source_of(package);
  return source ? log_sum_exp_use(*source, entry.name) : LogSumExpUse::unknown;
}

void hook_package(const LoadedLibrary& package) {
  for (const Import& imported : attention_imports(package)) {
    const PackageEntry* entry = find_package_entry(imported.name);
    // A replacement must be able to find the function that it stands for.
    if (entry != nullptr && !is_rebound(imported, *entry) &&
        dlsym(RTLD_DEFAULT, entry->name) != nullptr) {
      package.rebind(imported, entry->replacement(log_sum_exp_use_in(package, *entry)));
    }
  }
}

/// Stands for `at::DynamicLibrary::sym`, which libtorch calls on a package that it has just loaded.
void* hooked_symbol_lookup(at::DynamicLibrary* library, const char* name) {
  if (std::string_view(name).starts_with("AOTInductor")) {
    hook_packages();
  }
  return library->sym(name);
}

/// Without this, a package that is loaded inside a Scope would run unhooked until the next Scope.
void hook_package_loader() {
  for_each_library([](const LoadedLibrary& library) {
    if (library.path.filename().string().starts_with("libtorch_cpu")) {
      for (const Import& imported : library.imports("_ZN2at14DynamicLibrary3symEPKc")) {
        library.rebind(imported, reinterpret_cast<void*>(hooked_symbol_lookup));
      }
    }
  });
}

std::string why_unhooked(const LoadedLibrary& package) {
  const std::vector<Import> imports = attention_imports(package);
  if (imports.empty()) {
    return "a loaded package imports no attention operator: it has no attention, or AOTInductor "
           "compiled that into its own kernels, as it does where libtorch has no fused one";
  }
  if (!is_known_libtorch()) {
    return "packages are not hooked on libtorch " TORCH_VERSION
           ", which is newer than this torchlap";
  }
  for (const Import& imported : imports) {
    const PackageEntry* entry = find_package_entry(imported.name);
    if (entry == nullptr || !is_rebound(imported, *entry)) {
      return fmt::format("a loaded package calls {}, which {}", imported.name,
                         entry == nullptr ? "torchlap does not hook" : "could not be rebound");
    }
  }
  return "";
}

}  // namespace

void hook_packages() {
  if (!is_known_libtorch()) {
    return;
  }
  static std::once_flag once;
  std::call_once(once, hook_package_loader);
  static std::atomic<std::uint64_t> hooked_at{0};
  if (const std::uint64_t loaded = libraries_loaded(); loaded != hooked_at) {
    for_each_package(hook_package);
    hooked_at = loaded;
  }
}

std::string why_package_is_unhooked() {
  std::string reason;
  for_each_package([&](const LoadedLibrary& package) {
    if (reason.empty()) {
      reason = why_unhooked(package);
    }
  });
  return reason;
}

bool package_may_hide_attention() {
  bool may_hide = false;
  for_each_package([&](const LoadedLibrary& package) {
    // The library of a package that was released can stay loaded, but its files are gone.
    if (std::error_code absent; !std::filesystem::exists(package.path, absent)) {
      return;
    }
    const std::optional<std::string> source = source_of(package);
    may_hide = may_hide || !source || compiles_attention(*source) ||
               (!attention_imports(package).empty() && !why_unhooked(package).empty());
  });
  return may_hide;
}

}  // namespace torchlap::attention::detail
