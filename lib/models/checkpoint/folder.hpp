#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace torchlap::models {

/// The folder's safetensors file, or the shards that its index lists. Throws InputError.
std::vector<std::filesystem::path> weight_files(const std::filesystem::path& folder);

/// Whether the folder has a safetensors file, or an index and every shard that it lists.
bool has_weights(const std::filesystem::path& folder);

/// What a model needs of its folder, as paths inside it.
struct Contents {
  std::vector<std::string> files{};
  /// Folders with weights; "" is the model's folder itself.
  std::vector<std::string> weights{};
};

/// The folder of that name, or else a cached snapshot of that hub repository which has the
/// contents. Throws InputError if the name can be neither.
std::optional<std::filesystem::path> local_checkpoint(const std::string& name,
                                                      const Contents& contents);

/// The same, downloaded if the cache has none. Throws InputError.
std::filesystem::path find_checkpoint(const std::string& name, const Contents& contents);

}  // namespace torchlap::models
