#include "attention/hooks/imports.hpp"

#include <c10/util/ScopeExit.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <span>

namespace torchlap::attention::detail {
namespace {

template <class T>
T* at_address(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

std::uintptr_t page_of(std::uintptr_t address) {
  return address - address % static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
}

/// An entry of the dynamic section, or 0.
std::uintptr_t dynamic_value(const LoadedLibrary& library, std::int64_t tag) {
  for (const auto* entry = at_address<const Elf64_Dyn>(library.dynamic_section);
       entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) {
      return entry->d_un.d_val;
    }
  }
  return 0;
}

/// glibc adds the library's base to these entries, and other loaders do not.
template <class T>
const T* dynamic_table(const LoadedLibrary& library, std::int64_t tag) {
  const std::uintptr_t address = dynamic_value(library, tag);
  return at_address<const T>(address < library.base ? library.base + address : address);
}

std::span<const Elf64_Rela> relocations(const LoadedLibrary& library, std::int64_t tag,
                                        std::int64_t size_tag) {
  return {dynamic_table<Elf64_Rela>(library, tag),
          dynamic_value(library, size_tag) / sizeof(Elf64_Rela)};
}

int list_library(dl_phdr_info* info, std::size_t, void* libraries) {
  LoadedLibrary library{.path = info->dlpi_name, .base = info->dlpi_addr};
  for (const Elf64_Phdr& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
    const std::uintptr_t start = library.base + segment.p_vaddr;
    if (segment.p_type == PT_DYNAMIC) {
      library.dynamic_section = start;
    } else if (segment.p_type == PT_GNU_RELRO) {
      library.read_only_begin = page_of(start);
      library.read_only_end = page_of(start + segment.p_memsz);
    }
  }
  if (!library.path.empty() && library.dynamic_section != 0) {
    static_cast<std::vector<LoadedLibrary>*>(libraries)->push_back(std::move(library));
  }
  return 0;
}

/// Another thread may have unloaded the library since it was listed, and loaded it elsewhere.
bool is_still_at_base(const LoadedLibrary& library) {
  link_map* map = nullptr;
  return dlinfo(library.handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 &&
         map->l_addr == library.base;
}

}  // namespace

bool LoadedLibrary::defines(const char* symbol) const { return dlsym(handle, symbol) != nullptr; }

std::vector<Import> LoadedLibrary::imports(std::string_view prefix) const {
  const auto* symbols = dynamic_table<Elf64_Sym>(*this, DT_SYMTAB);
  const auto* names = dynamic_table<char>(*this, DT_STRTAB);
  // The first relocations name no symbol, and libtorch has very many of those.
  const auto of_data =
      relocations(*this, DT_RELA, DT_RELASZ).subspan(dynamic_value(*this, DT_RELACOUNT));
  std::vector<Import> found;
  for (const auto table : {of_data, relocations(*this, DT_JMPREL, DT_PLTRELSZ)}) {
    for (const Elf64_Rela& relocation : table) {
      const std::string_view name = names + symbols[ELF64_R_SYM(relocation.r_info)].st_name;
      if (relocation.r_addend == 0 && name.starts_with(prefix)) {
        found.push_back({name, at_address<void*>(base + relocation.r_offset)});
      }
    }
  }
  return found;
}

void LoadedLibrary::rebind(const Import& imported, void* function) const {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const std::uintptr_t page = page_of(reinterpret_cast<std::uintptr_t>(imported.slot));
  const bool is_read_only = page >= read_only_begin && page < read_only_end;
  if (is_read_only && mprotect(at_address<void>(page), 1, PROT_READ | PROT_WRITE) != 0) {
    return;
  }
  std::atomic_ref<void*>(*imported.slot).store(function);
  if (is_read_only) {
    mprotect(at_address<void>(page), 1, PROT_READ);
  }
}

std::uint64_t libraries_loaded() {
  std::uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* result) {
        *static_cast<std::uint64_t*>(result) = info->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

void for_each_library(const std::function<void(const LoadedLibrary&)>& visit) {
  std::vector<LoadedLibrary> libraries;
  dl_iterate_phdr(list_library, &libraries);
  for (LoadedLibrary& library : libraries) {
    // The list has libraries that other threads are still loading, and this waits for them.
    library.handle = dlopen(library.path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library.handle == nullptr) {
      continue;
    }
    const auto release = c10::make_scope_exit([&] { dlclose(library.handle); });
    if (is_still_at_base(library)) {
      visit(library);
    }
  }
}

}  // namespace torchlap::attention::detail
