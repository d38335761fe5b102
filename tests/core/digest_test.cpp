#include "core/digest.hpp"

#include <fstream>

#include "core/files.hpp"
#include "support/catch.hpp"

namespace torchlap::detail {
namespace {

TEST_CASE("a digest follows a folder's files, and not where it lies or what is hidden in it") {
  const TemporaryFolder top;
  const auto digest_of = [&](const char* name) {
    return files_digest({top.path() / name}).contents;
  };
  write_file(top.path() / "a/part/weights", "123");
  write_file(top.path() / "b/part/weights", "123");
  write_file(top.path() / "b/.cache/lock", "");
  CHECK(digest_of("a") == digest_of("b"));
  write_file(top.path() / "b/part/weights", "124");
  CHECK(digest_of("a") != digest_of("b"));
}

TEST_CASE("a large file is sampled, and its time of change covers the rest") {
  const TemporaryFolder folder;
  const fs::path file = folder.path() / "weights";
  constexpr std::streamoff kBytes = std::streamoff{1} << 26U;
  write_file(file, "");
  fs::resize_file(file, kBytes);
  fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  const auto change_byte = [&](std::streamoff place) {
    std::fstream(file, std::ios::in | std::ios::out).seekp(place).put('x');
    return files_digest({file});
  };
  const FilesDigest before = files_digest({file});
  const FilesDigest between_blocks = change_byte(100'000);
  CHECK(between_blocks.contents == before.contents);
  CHECK(between_blocks.modified != before.modified);
  CHECK(change_byte(kBytes - 1).contents != before.contents);
}

}  // namespace
}  // namespace torchlap::detail
