#pragma once

#include <sys/types.h>

#include <filesystem>
#include <set>

namespace torchlap::detail {

/// The temporary folders into which a worker's libtorch has unpacked AOTInductor packages. libtorch
/// removes them only if the worker ends in good order, and no setting moves them out of /tmp. So
/// they are looked for while the worker lives, and removed with this object.
class UnpackedPackages {
 public:
  /// Make it before the worker starts: no folder that is there by now is ever removed.
  UnpackedPackages();
  UnpackedPackages(const UnpackedPackages&) = delete;
  UnpackedPackages& operator=(const UnpackedPackages&) = delete;
  ~UnpackedPackages();

  /// Notes the folders in which the process has a file open or mapped.
  void look_at(pid_t worker);

 private:
  void note(const std::filesystem::path& file);

  std::set<std::filesystem::path> temporary_places_;
  std::set<std::filesystem::path> older_;
  std::set<std::filesystem::path> folders_;
};

}  // namespace torchlap::detail
