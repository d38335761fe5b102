#include "core/digest.hpp"

#include <fstream>

#include "core/files.hpp"
#include "support/catch.hpp"

namespace torchlap::detail {
namespace {

TEST_CASE("a digest follows a folder's files, and not where it lies or what is hidden in it") {
  const TemporaryFolder top;
  const auto digest_of = [&](const char* name) { return files_digest({top.path() / name}).whole; };
  write_file(top.path() / "a/part/weights", "123");
  write_file(top.path() / "b/part/weights", "123");
  write_file(top.path() / "b/.cache/lock", "");
  CHECK(digest_of("a") == digest_of("b"));
  write_file(top.path() / "b/part/weights", "124");
  CHECK(digest_of("a") != digest_of("b"));

  fs::create_directory_symlink(top.path() / "b/part", top.path() / "a/linked");
  fs::create_directory_symlink(top.path() / "a", top.path() / "a/loop");
  const std::string before = digest_of("a");
  write_file(top.path() / "b/part/weights", "125");
  CHECK(digest_of("a") != before);
}

TEST_CASE("every byte of a large file counts, beside the sample that stored identities have") {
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
  CHECK(between_blocks.whole != before.whole);
  CHECK(between_blocks.sampled == before.sampled);
  CHECK(between_blocks.modified != before.modified);
  CHECK(change_byte(kBytes - 1).sampled != before.sampled);
}

}  // namespace
}  // namespace torchlap::detail
