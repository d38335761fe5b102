#include "models/checkpoint/folder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/files.hpp"
#include "core/hub.hpp"
#include "core/json.hpp"

namespace torchlap::models {
namespace {

namespace fs = std::filesystem;

/// The folder's file with that ending: the one with a usual base name, or else the first.
fs::path file_ending_in(const fs::path& folder, const std::string& ending) {
  std::error_code absent;
  for (const char* base : {"model", "diffusion_pytorch_model"}) {
    if (fs::path usual = folder / (base + ending); fs::exists(usual, absent)) {
      return usual;
    }
  }
  std::set<fs::path> found;
  for (const auto& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename().string();
    if (name.ends_with(ending) && name.find("-of-") == std::string::npos &&
        !name.starts_with('.')) {
      found.insert(entry.path());
    }
  }
  return found.empty() ? fs::path() : *found.begin();
}

bool is_present(const fs::path& path) {
  std::error_code absent;
  return fs::exists(path, absent);
}

bool has_contents(const fs::path& folder, const Contents& contents) {
  return std::ranges::all_of(contents.files,
                             [&](const std::string& file) { return is_present(folder / file); }) &&
         std::ranges::all_of(contents.weights,
                             [&](const std::string& part) { return has_weights(folder / part); });
}

}  // namespace

std::vector<fs::path> weight_files(const fs::path& folder) {
  const fs::path index = file_ending_in(folder, ".safetensors.index.json");
  if (index.empty() || is_present(folder / "model.safetensors")) {
    const fs::path single = file_ending_in(folder, ".safetensors");
    return single.empty() ? std::vector<fs::path>{} : std::vector{single};
  }
  const auto document = detail::read_json<detail::SortedJson>(index);
  std::set<fs::path> shards;
  detail::reading_json(index.string(), [&] {
    for (const auto& entry : document.at("weight_map")) {
      const fs::path shard = entry.get<std::string>();
      if (shard != shard.filename()) {
        throw InputError(fmt::format("{}: the shard '{}' is not in the same folder", index.string(),
                                     shard.string()));
      }
      shards.insert(folder / shard);
    }
  });
  return {shards.begin(), shards.end()};
}

bool has_weights(const fs::path& folder) {
  const std::vector<fs::path> files = weight_files(folder);
  return !files.empty() && std::ranges::all_of(files, is_present);
}

std::optional<fs::path> local_checkpoint(const std::string& name, const Contents& contents) {
  std::error_code absent;
  if (fs::is_directory(name, absent)) {
    return fs::path(name);
  }
  if (is_present(name)) {
    throw InputError(
        fmt::format("the checkpoint '{}' is a file: give the folder that holds it", name));
  }
  if (!detail::is_hub_name(name)) {
    throw InputError(fmt::format("the checkpoint folder '{}' does not exist", name));
  }
  for (const fs::path& snapshot : detail::cached_snapshots(name)) {
    if (has_contents(snapshot, contents)) {
      return snapshot;
    }
  }
  return std::nullopt;
}

fs::path find_checkpoint(const std::string& name, const Contents& contents) {
  if (const std::optional<fs::path> folder = local_checkpoint(name, contents)) {
    return *folder;
  }
  std::vector<std::string> patterns{"*.json", "*.txt"};
  for (const std::string& part : contents.weights) {
    patterns.push_back((fs::path(part) / "*.safetensors").string());
  }
  // Mistral's repositories hold their weights twice, the second time under other names.
  return detail::download_snapshot(name, patterns, {"onnx/*", "original/*", "consolidated*"});
}

}  // namespace torchlap::models
