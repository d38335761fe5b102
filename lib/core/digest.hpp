#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// Short texts that tell inputs apart, and are the same in every build. They are no defence against
// forgery.
namespace torchlap::detail {

std::string text_digest(std::string_view text);

/// A digest of every byte of one file. Throws InputError.
std::string file_digest(const std::filesystem::path& path);
/// What `file_digest` gives for a file with these bytes.
std::string bytes_digest(std::string_view bytes);

/// Digests of some files, wherever they lie.
struct FilesDigest {
  /// The digest of every byte.
  std::string whole;
  /// What stored identities without `whole` are matched by: of a file above 16 MiB it takes only
  /// the size and 256 blocks.
  std::string sampled;
  /// Also for stored identities without `whole`: when the files that were only sampled were last
  /// changed. Empty if there are none.
  std::string modified;
};

/// A folder stands for the files below it. A pipe is not read, since that would empty it. Throws
/// InputError for a file that cannot be read.
FilesDigest files_digest(const std::vector<std::filesystem::path>& paths);

}  // namespace torchlap::detail
