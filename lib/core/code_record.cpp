#include "core/code_record.hpp"

#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <set>

#include "core/digest.hpp"
#include "core/files.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// The file's size and time of change. Empty if there is no such file.
std::string stamp_of(const fs::path& file) {
  std::error_code absent;
  const std::uintmax_t size = fs::file_size(file, absent);
  return absent ? ""
                : fmt::format("{} {}", size,
                              fs::last_write_time(file, absent).time_since_epoch().count());
}

/// A digest of the file, or "" if it cannot be read. libtorch's and CUDA's libraries are gigabytes,
/// of which a run touches little, so a large file goes by its stamp. One in a temporary folder is
/// read all the same, since each run unpacks it anew.
std::string version_of(const fs::path& file, const std::string& stamp) {
  constexpr std::uintmax_t kMaxReadBytes = std::uintmax_t{32} << 20U;
  constexpr std::size_t kDigits = 8;
  try {
    const std::string name = file.string();
    std::error_code absent;
    const bool is_temporary = name.starts_with("/tmp/") ||
                              name.starts_with((fs::temp_directory_path(absent) / "").string());
    const bool is_read = is_temporary || fs::file_size(file, absent) <= kMaxReadBytes;
    return stamp.empty() ? ""
                         : (is_read ? file_digest(file) : bytes_digest(stamp)).substr(0, kDigits);
  } catch (const InputError&) {
    return "";
  }
}

}  // namespace

fs::path own_executable() {
  // The link reads otherwise once a rebuild has replaced the file.
  static const fs::path file = fs::read_symlink("/proc/self/exe");
  return file;
}

std::vector<fs::path> loaded_binaries() {
  std::vector<fs::path> files{own_executable()};
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
        if (std::string_view(library->dlpi_name).find('/') != std::string_view::npos) {
          std::error_code no_folder;
          static_cast<std::vector<fs::path>*>(list)->push_back(
              fs::absolute(library->dlpi_name, no_folder));
        }
        return 0;
      },
      &files);
  return files;
}

void CodeRecord::add(const std::vector<fs::path>& files) {
  for (const fs::path& given : files) {
    const fs::path file = given.lexically_normal();
    if (files_.contains(file)) {
      continue;
    }
    const std::string stamp = stamp_of(file);
    if (const std::string digest = version_of(file, stamp); !digest.empty()) {
      files_[file] = {digest, stamp};
      added_[file.parent_path().string()][file.filename().string()] = digest;
    }
  }
}

void CodeRecord::add_stored(const Json& stored) {
  for (const auto& [folder, files] : stored.get_ref<const Json::object_t&>()) {
    for (const auto& [name, digest] : files.get_ref<const Json::object_t&>()) {
      files_[fs::path(folder) / name] = {digest.get<std::string>()};
      added_[folder][name] = digest;
    }
  }
}

Json CodeRecord::take_added() { return std::exchange(added_, Json()); }

std::optional<fs::path> CodeRecord::changed_file(const std::vector<fs::path>& unless) const {
  for (const auto& [file, version] : files_) {
    const std::string stamp = stamp_of(file);
    const auto is_this = [&path = file](const fs::path& other) {
      std::error_code absent;
      return fs::equivalent(path, other, absent);
    };
    if (!stamp.empty() && stamp != version.stamp && version_of(file, stamp) != version.digest &&
        std::ranges::none_of(unless, is_this)) {
      return file;
    }
  }
  return std::nullopt;
}

std::optional<fs::path> CodeRecord::missing_file() const {
  for (const auto& [file, version] : files_) {
    if (std::error_code absent;
        !fs::exists(file, absent) && fs::exists(file.parent_path(), absent)) {
      return file;
    }
  }
  return std::nullopt;
}

fs::path CodeRecord::name_of(const fs::path& file) const {
  fs::path root = file.parent_path();
  while (root.has_relative_path() && files_.contains(root / "__init__.py")) {
    root = root.parent_path();
  }
  return file.lexically_relative(root);
}

std::optional<fs::path> CodeRecord::other_version_than(const CodeRecord& earlier) const {
  std::map<fs::path, std::set<std::string>> versions;
  for (const auto& [file, version] : earlier.files_) {
    versions[earlier.name_of(file)].insert(version.digest);
  }
  for (const auto& [file, version] : files_) {
    const auto known = versions.find(name_of(file));
    if (known != versions.end() && !known->second.contains(version.digest)) {
      return file;
    }
  }
  return std::nullopt;
}

}  // namespace torchlap::detail
