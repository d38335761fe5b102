#pragma once

#include <sys/types.h>

#include <ctime>
#include <filesystem>
#include <set>

namespace torchlap::detail {

/// The temporary folders into which a worker's libtorch has unpacked AOTInductor packages. libtorch
/// removes them only if the worker ends in good order, and no setting moves them out of /tmp. So
/// they are looked for while the worker lives, and removed with this object.
class UnpackedPackages {
 public:
  UnpackedPackages() = default;
  UnpackedPackages(const UnpackedPackages&) = delete;
  UnpackedPackages& operator=(const UnpackedPackages&) = delete;
  ~UnpackedPackages();

  /// Notes those in which the process has a file open or mapped.
  void look_at(pid_t worker);

 private:
  void note(const std::filesystem::path& file);

  std::time_t since_ = std::time(nullptr);
  std::set<std::filesystem::path> folders_;
};

}  // namespace torchlap::detail
