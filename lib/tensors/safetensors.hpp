#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace torchlap::detail {

/// The format's own limit.
inline constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;

struct StoredTensor {
  /// As the file spells it, such as "BF16".
  std::string dtype;
  std::vector<std::int64_t> shape;
  /// From the start of the file.
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

/// The bytes before the data, from at least the file's first 8. Throws InputError.
std::uint64_t safetensors_header_size(std::string_view start, std::uint64_t file_size,
                                      const std::string& source);

/// The tensors of a file that begins with `start`, each checked to lie inside the file. Throws
/// InputError.
std::map<std::string, StoredTensor> parse_safetensors_header(std::string_view start,
                                                             std::uint64_t file_size,
                                                             const std::string& source);

using StoredMetadata = std::map<std::string, std::string>;

/// The `__metadata__` of such a file, whose values must be text. Throws InputError.
StoredMetadata parse_safetensors_metadata(std::string_view start, std::uint64_t file_size,
                                          const std::string& source);

/// The bytes before the data, for tensors whose offsets count from the data's start.
std::string safetensors_header(const std::map<std::string, StoredTensor>& tensors,
                               const StoredMetadata& metadata);

}  // namespace torchlap::detail
