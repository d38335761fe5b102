#include "core/digest.hpp"

#include <fmt/format.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cerrno>
#include <cstdint>
#include <set>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

constexpr std::uintmax_t kMaxWholeDigestBytes = std::uintmax_t{16} << 20U;

/// Evenly spread, from the first byte to the last.
std::string sampled_blocks(const fs::path& path, std::uintmax_t size) {
  constexpr std::uintmax_t kBlocks = 256;
  constexpr std::uintmax_t kBlockBytes = 16384;
  const Descriptor file = open_for_reading(path);
  std::string bytes(kBlocks * kBlockBytes, '\0');
  for (std::uintmax_t block = 0; block < kBlocks; ++block) {
    const auto offset = static_cast<off_t>((size - kBlockBytes) * block / (kBlocks - 1));
    if (::pread(file.get(), &bytes[block * kBlockBytes], kBlockBytes, offset) < 0) {
      throw InputError(fmt::format("cannot read {}: {}", path.string(), last_system_error()));
    }
  }
  return bytes;
}

void add_to_digest(FilesDigest& digest, const fs::path& path) {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) {
    digest.sampled += "no file;";
    return;
  }
  const std::uintmax_t size = fs::file_size(path);
  const bool whole = size <= kMaxWholeDigestBytes;
  digest.sampled += fmt::format("{} {};", size,
                                text_digest(whole ? read_bytes(path) : sampled_blocks(path, size)));
  if (!whole) {
    digest.modified += fmt::format("{};", fs::last_write_time(path).time_since_epoch().count());
  }
}

/// Hidden entries, such as .git, change while the files do not.
std::set<fs::path> visible_files_below(const fs::path& folder) {
  std::set<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with('.')) {
      continue;
    }
    if (fs::is_directory(entry.symlink_status())) {
      files.merge(visible_files_below(entry.path()));
    } else {
      files.insert(entry.path());
    }
  }
  return files;
}

/// Follows links to folders too, each folder once.
std::string list_whole(const fs::path& path, std::set<fs::path>& folders_seen) {
  std::error_code absent;
  if (!fs::is_directory(path, absent)) {
    return fs::is_regular_file(path, absent) ? file_digest(path) + ';' : "no file;";
  }
  std::string listed;
  if (folders_seen.insert(fs::canonical(path)).second) {
    for (const fs::path& file : visible_files_below(path)) {
      listed += file.lexically_relative(path).string() + ' ' + list_whole(file, folders_seen);
    }
  }
  return listed;
}

}  // namespace

std::string text_digest(std::string_view text) { return fmt::format("{:016x}", stable_hash(text)); }

std::string file_digest(const fs::path& path) {
  const Descriptor file = open_for_reading(path);
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  std::vector<char> buffer(std::size_t{1} << 17U);
  for (ssize_t count = 0; (count = ::read(file.get(), buffer.data(), buffer.size())) != 0;) {
    if (count > 0) {
      XXH3_64bits_update(&state, buffer.data(), count);
    } else if (errno != EINTR) {
      throw InputError(fmt::format("cannot read {}: {}", path.string(), last_system_error()));
    }
  }
  return fmt::format("{:016x}", XXH3_64bits_digest(&state));
}

std::string bytes_digest(std::string_view bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

FilesDigest files_digest(const std::vector<fs::path>& paths) {
  FilesDigest listed;
  for (const fs::path& path : paths) {
    std::set<fs::path> folders_seen;
    listed.whole += list_whole(path, folders_seen);
    if (std::error_code absent; !fs::is_directory(path, absent)) {
      add_to_digest(listed, path);
      continue;
    }
    for (const fs::path& file : visible_files_below(path)) {
      listed.sampled += file.lexically_relative(path).string() + ' ';
      add_to_digest(listed, file);
    }
  }
  return {text_digest(listed.whole), text_digest(listed.sampled),
          listed.modified.empty() ? "" : text_digest(listed.modified)};
}

}  // namespace torchlap::detail
