#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap::detail {

namespace fs = std::filesystem;

inline constexpr std::size_t kMaxFileBytes = std::size_t{1} << 30U;

/// Owns a file descriptor.
class TORCHLAP_API Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// A folder that is removed with its contents.
class TORCHLAP_API TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

/// Removes the folder with all that is in it, as far as it can. It follows no link.
void remove_tree(const fs::path& folder);

/// The text of `errno`.
TORCHLAP_API std::string last_system_error();

/// Opens a file that is not a folder, for reading. Throws InputError.
TORCHLAP_API Descriptor open_for_reading(const fs::path& path);
/// The file's bytes. Throws InputError, also past kMaxFileBytes.
TORCHLAP_API std::string read_bytes(const fs::path& path);
/// The file's first `count` bytes, or fewer. Empty if it cannot be read.
std::string first_bytes(const fs::path& path, std::size_t count);
/// The file's bytes, after `decode_text`.
TORCHLAP_API std::string read_text(const fs::path& path);

struct Line {
  std::size_t number;
  std::string text;
};
/// The lines that are not blank, trimmed and numbered from 1.
TORCHLAP_API std::vector<Line> nonblank_lines(std::string_view text);

/// False if not all could be written; `errno` then says why.
TORCHLAP_API bool write_all(int fd, std::string_view bytes);
/// Replaces the file whole or not at all, and makes its folder. Throws Error.
TORCHLAP_API void write_file(const fs::path& path, std::string_view bytes);
/// The name of the file that `write_file` was replacing through a temporary file of this name, or
/// "".
std::string target_of_temporary(const std::string& name);
/// Adds to the end of the file. Throws Error.
TORCHLAP_API void append_file(const fs::path& path, std::string_view bytes);

/// A name that is safe as one part of a path, and differs for different texts.
TORCHLAP_API std::string file_name_for(std::string_view text);

}  // namespace torchlap::detail
