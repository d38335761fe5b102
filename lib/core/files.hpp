#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace torchlap::detail {

namespace fs = std::filesystem;

inline constexpr std::size_t kMaxFileBytes = std::size_t{1} << 30U;

/// Owns a file descriptor.
class Descriptor {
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
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

/// The text of `errno`.
std::string last_system_error();

/// Opens a file that is not a folder, for reading. Throws InputError.
Descriptor open_for_reading(const fs::path& path);
/// The file's bytes. Throws InputError, also past kMaxFileBytes.
std::string read_bytes(const fs::path& path);
/// The file as UTF-8 with "\n" line ends, whatever its byte-order mark, line ends or UTF-16.
std::string read_text(const fs::path& path);
std::string decode_text(std::string_view bytes, const std::string& source);

struct Line {
  std::size_t number;
  std::string text;
};
/// The lines that are not blank, trimmed and numbered from 1.
std::vector<Line> nonblank_lines(std::string_view text);

/// False if not all could be written; `errno` then says why.
bool write_all(int fd, std::string_view bytes);
/// Replaces the file whole or not at all, and makes its folder. Throws Error.
void write_file(const fs::path& path, std::string_view bytes);
/// Adds to the end of the file. Throws Error.
void append_file(const fs::path& path, std::string_view bytes);

/// A name that is safe as one part of a path, and differs for different texts.
std::string file_name_for(std::string_view text);

}  // namespace torchlap::detail
