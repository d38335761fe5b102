#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

// A kernel repository of the Hugging Face Hub holds one folder for each build, under build/.
namespace torchlap::attention::detail {

inline constexpr const char* kDefaultHubRepository = "kernels-community/flash-attn2";

/// What a build must be made for.
struct HubTarget {
  int torch_major = 0;
  int torch_minor = 0;
  /// 130 for CUDA 13.0, and 0 for the CPU.
  int cuda = 0;
  std::string machine;
};

/// As in "torch211-cxx11-cu130-x86_64-linux".
std::string hub_build_name(const HubTarget& target);

/// The shared library of the build that fits best. The folder is a repository, its build/, or one
/// build.
std::optional<std::filesystem::path> find_hub_library(const std::filesystem::path& folder,
                                                      const HubTarget& target);

/// A repository's cached snapshots by their version, which is a branch vN.
std::vector<std::filesystem::path> newest_first(std::vector<std::filesystem::path> snapshots);

/// The command that puts the builds that may fit into the cache.
std::string hub_fetch_command(const std::string& repository, const HubTarget& target);

}  // namespace torchlap::attention::detail
