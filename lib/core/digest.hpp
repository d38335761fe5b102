#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// Short texts that tell inputs apart, and are the same in every build. They are no defence against
// forgery.
namespace torchlap::detail {

std::string text_digest(std::string_view text);

struct FilesDigest {
  /// Of the bytes, wherever the files lie. Of a file above 16 MiB: its size, and 256 blocks.
  std::string contents;
  /// Of when the files that were only sampled were last changed. Empty if there are none.
  std::string modified;
};

/// A folder stands for the files below it. A pipe is not read, since that would empty it. Throws
/// InputError for a file that cannot be read.
FilesDigest files_digest(const std::vector<std::filesystem::path>& paths);

}  // namespace torchlap::detail
