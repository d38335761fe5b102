#include "workers/unpacked_packages.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "core/files.hpp"

namespace torchlap::detail {

UnpackedPackages::UnpackedPackages() {
  std::error_code unreadable;
  for (const fs::path& given : {fs::path("/tmp"), fs::temp_directory_path(unreadable)}) {
    const fs::path place = fs::canonical(given, unreadable);
    for (fs::directory_iterator entry(place, unreadable); entry != fs::directory_iterator();
         entry.increment(unreadable)) {
      older_.insert(entry->path());
    }
    if (!unreadable) {
      temporary_places_.insert(place);
    }
  }
}

UnpackedPackages::~UnpackedPackages() {
  for (const fs::path& folder : folders_) {
    remove_tree(folder);
  }
}

void UnpackedPackages::look_at(pid_t worker) {
  const fs::path process = fmt::format("/proc/{}", worker);
  std::ifstream maps(process / "maps");
  for (std::string line; std::getline(maps, line);) {
    if (const std::size_t start = line.find('/'); start != std::string::npos) {
      note(line.substr(start));
    }
  }
  std::error_code gone;
  for (fs::directory_iterator file(process / "fd", gone); file != fs::directory_iterator();
       file.increment(gone)) {
    note(fs::read_symlink(file->path(), gone));
  }
}

void UnpackedPackages::note(const fs::path& file) {
  const std::size_t models = file.native().find("/data/aotinductor/");
  if (models == std::string::npos) {
    return;
  }
  // libtorch unpacks into mkdtemp's "XXXXXX" or "aotinductor_XXXXXX", with or without the archive's
  // name below that. A folder that is older than the worker, or open to others, is not one of
  // those.
  const fs::path package = file.native().substr(0, models);
  for (const fs::path& folder : {package, package.parent_path()}) {
    const std::string name = folder.filename().string();
    struct stat status{};
    if (temporary_places_.contains(folder.parent_path()) && !older_.contains(folder) &&
        (name.size() == 6 || name.starts_with("aotinductor_")) &&
        ::lstat(folder.c_str(), &status) == 0 && status.st_mode == (S_IFDIR | S_IRWXU) &&
        status.st_uid == ::geteuid()) {
      folders_.insert(folder);
    }
  }
}

}  // namespace torchlap::detail
