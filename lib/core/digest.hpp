#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// Short texts that tell inputs apart, and are the same in every build. They are no defence against
// forgery.
namespace torchlap::detail {

std::string text_digest(std::string_view text);

/// Of every byte of one file. Throws InputError.
std::string file_digest(const std::filesystem::path& path);
/// The same for bytes in memory.
std::string bytes_digest(std::string_view bytes);

/// Digests of some files, wherever they lie.
struct FilesDigest {
  /// Of every byte.
  std::string whole;
  /// What stored identities without `whole` are matched by: of a file above 16 MiB it takes only
  /// the size and 256 blocks.
  std::string sampled;
  /// For the same identities: when the files that were only sampled were last changed. Empty if
  /// there are none.
  std::string modified;
};

/// A folder stands for the files below it. A pipe is not read, since that would empty it. Throws
/// InputError for a file that cannot be read.
FilesDigest files_digest(const std::vector<std::filesystem::path>& paths);

}  // namespace torchlap::detail
