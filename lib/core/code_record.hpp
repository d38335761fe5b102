#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/json.hpp"

namespace torchlap::detail {

/// This process's executable.
std::filesystem::path own_executable();
/// The executable, and every shared library that it has loaded so far.
std::vector<std::filesystem::path> loaded_binaries();

/// The files whose code a run has loaded, each as it was when first seen. Cells that were measured
/// with two versions of one file must never meet in one result.
class CodeRecord {
 public:
  /// Records those that are new, and passes over any that cannot be read.
  void add(const std::vector<std::filesystem::path>& files);
  /// Adds what `take_added` gave. Call it inside reading_json.
  void add_stored(const Json& stored);
  /// For storing: the files that were added since the last call, or null if there are none.
  Json take_added();
  bool empty() const { return files_.empty(); }

  /// A recorded file that now holds something else. Files that are gone do not count, since some
  /// are temporary, and nor do those in `unless`.
  std::optional<std::filesystem::path> changed_file(
      const std::vector<std::filesystem::path>& unless = {}) const;
  /// A recorded file that is gone from a folder that is not, as after a link that failed.
  std::optional<std::filesystem::path> missing_file() const;
  /// A recorded file that `earlier` has only in other versions, wherever those lay.
  std::optional<std::filesystem::path> other_version_than(const CodeRecord& earlier) const;

 private:
  struct Version {
    std::string digest;
    /// While this is the file's size and time of change, it need not be read again.
    std::string stamp;
  };

  /// What it is loaded as: its file name, or for a module its path within its Python package.
  std::filesystem::path name_of(const std::filesystem::path& file) const;

  std::map<std::filesystem::path, Version> files_;
  Json added_;
};

}  // namespace torchlap::detail
