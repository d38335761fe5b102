#include "core/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <ftw.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

Descriptor open_for_writing(const fs::path& path, int flags) {
  std::error_code ignored;  // open() reports the cause
  fs::create_directories(path.parent_path(), ignored);
  return Descriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666));
}

Error write_error(const fs::path& path) {
  return Error(fmt::format("cannot write {}: {}", path.string(), last_system_error()));
}

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) {
    ::close(fd_);
  }
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = (fs::temp_directory_path() / "torchlap-XXXXXX").string();
  if (::mkdtemp(pattern.data()) == nullptr) {
    throw write_error(pattern);
  }
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() { remove_tree(path_); }

void remove_tree(const fs::path& folder) {
  // The libtorch.so of the 2.11 wheel exports a std::filesystem::remove_all that crashes.
  constexpr int kOpenFolders = 16;
  const auto remove_entry = [](const char* path, const struct stat*, int, FTW*) {
    std::remove(path);
    return 0;
  };
  ::nftw(folder.c_str(), remove_entry, kOpenFolders, FTW_DEPTH | FTW_PHYS);
}

std::string last_system_error() { return std::generic_category().message(errno); }

Descriptor open_for_reading(const fs::path& path) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) {
    throw InputError(fmt::format("cannot read {}: {}", path.string(), last_system_error()));
  }
  if (fs::is_directory(path)) {
    throw InputError(fmt::format("cannot read {}: it is a folder", path.string()));
  }
  return file;
}

std::string read_bytes(const fs::path& path) {
  const Descriptor file = open_for_reading(path);
  const std::uintmax_t stated_size = fs::is_regular_file(path) ? fs::file_size(path) : 0;
  std::string bytes;
  std::array<char, 65536> buffer{};
  while (std::max<std::uintmax_t>(stated_size, bytes.size()) <= kMaxFileBytes) {
    const ssize_t count = ::read(file.get(), buffer.data(), buffer.size());
    if (count == 0) {
      return bytes;
    }
    if (count > 0) {
      bytes.append(buffer.data(), count);
    } else if (errno != EINTR) {
      throw InputError(fmt::format("cannot read {}: {}", path.string(), last_system_error()));
    }
  }
  throw InputError(path.string() + " is larger than the limit of 1 GiB");
}

std::string first_bytes(const fs::path& path, std::size_t count) {
  std::string bytes(count, '\0');
  std::ifstream file(path, std::ios::binary);
  bytes.resize(file.read(bytes.data(), static_cast<std::streamsize>(count)).gcount());
  return bytes;
}

std::string read_text(const fs::path& path) { return decode_text(read_bytes(path), path.string()); }

std::vector<Line> nonblank_lines(std::string_view text) {
  std::vector<Line> lines;
  std::size_t number = 0;
  for (const std::string& line : split(text, '\n')) {
    ++number;
    if (!trim(line).empty()) {
      lines.push_back({number, std::string(trim(line))});
    }
  }
  return lines;
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

void write_file(const fs::path& path, std::string_view bytes) {
  std::error_code ignored;
  // Renaming over a link, a pipe or a device would destroy it.
  const fs::path target = fs::is_regular_file(path, ignored) ? fs::canonical(path) : path;
  if (fs::is_other(target, ignored)) {
    append_file(target, bytes);
    return;
  }
  static std::atomic<int> drafts{0};
  const fs::path draft = fmt::format("{}.{}-{}.tmp", target.string(), ::getpid(), drafts++);
  const Descriptor file = open_for_writing(draft, O_TRUNC);
  if (!file || !write_all(file.get(), bytes) || ::fsync(file.get()) != 0 ||
      ::rename(draft.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    ::unlink(draft.c_str());
    errno = cause;
    throw write_error(path);
  }
}

std::string target_of_temporary(const std::string& name) {
  const fs::path stem = fs::path(name).stem();
  const std::vector<std::string> numbers = split(stem.extension().string(), '-');
  const bool is_draft = name.ends_with(".tmp") && numbers.size() == 2 &&
                        parse_integer(numbers[0].substr(1)) && parse_integer(numbers[1]);
  return is_draft ? stem.stem().string() : "";
}

void append_file(const fs::path& path, std::string_view bytes) {
  const Descriptor file = open_for_writing(path, O_APPEND);
  if (!file || !write_all(file.get(), bytes)) {
    throw write_error(path);
  }
}

std::string file_name_for(std::string_view text) {
  std::string name(text.substr(0, 60));
  std::ranges::replace_if(
      name,
      [](char c) {
        return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '_' &&
               c != '-';
      },
      '_');
  return name == text && !name.empty() ? name
                                       : fmt::format("{}-{:08x}", name, stable_hash(text) >> 32U);
}

}  // namespace torchlap::detail
