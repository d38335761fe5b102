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
#include <system_error>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

std::string from_utf16(std::string_view bytes, bool big_endian, const std::string& source) {
  if (bytes.size() % 2 != 0) {
    throw InputError(source + ": the UTF-16 text ends in the middle of a character");
  }
  const auto unit = [&](std::size_t at) -> char32_t {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first * 256U + second : second * 256U + first;
  };
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (code >> 10U == 0x36 && at + 2 < bytes.size() && unit(at + 2) >> 10U == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3FFU) << 10U) + (unit(at) & 0x3FFU);
    } else if (code >> 11U == 0x1B) {
      code = kReplacementCharacter;
    }
    append_utf8(text, code);
  }
  return text;
}

void require_utf8(std::string_view text, const std::string& source) {
  for (std::size_t at = 0; at < text.size();) {
    const CodePoint code = decode_utf8(text.substr(at));
    if (!code.valid || code.value == 0) {
      throw InputError(fmt::format("{}:{}: byte 0x{:02x} is not UTF-8 text; save the file as UTF-8",
                                   source, std::ranges::count(text.substr(0, at), '\n') + 1,
                                   static_cast<unsigned char>(text[at])));
    }
    at += code.bytes;
  }
}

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

TemporaryFolder::~TemporaryFolder() {
  // The libtorch.so of the 2.11 wheel exports a std::filesystem::remove_all that crashes.
  constexpr int kOpenFolders = 16;
  const auto remove_entry = [](const char* path, const struct stat*, int, FTW*) {
    std::remove(path);
    return 0;
  };
  ::nftw(path_.c_str(), remove_entry, kOpenFolders, FTW_DEPTH | FTW_PHYS);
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

std::string decode_text(std::string_view bytes, const std::string& source) {
  // Without a byte-order mark, UTF-16 shows in the zero half of its first character.
  const bool big = bytes.starts_with("\xFE\xFF") || (bytes.size() > 1 && bytes[0] == 0);
  const bool little = bytes.starts_with("\xFF\xFE") || (bytes.size() > 1 && bytes[1] == 0);
  const std::string converted = big || little ? from_utf16(bytes, big, source) : std::string();
  std::string_view utf8 = big || little ? converted : bytes;
  while (utf8.starts_with("\xEF\xBB\xBF")) {
    utf8.remove_prefix(3);
  }
  if (utf8.ends_with('\x1A')) {
    utf8.remove_suffix(1);  // DOS tools end a file with Ctrl-Z
  }

  std::string text;
  text.reserve(utf8.size());
  for (std::size_t i = 0; i < utf8.size(); ++i) {
    if (utf8[i] != '\r') {
      text += utf8[i];
    } else if (i + 1 == utf8.size() || utf8[i + 1] != '\n') {
      text += '\n';
    }
  }
  require_utf8(text, source);
  return text;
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
