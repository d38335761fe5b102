#include "attention/kernels/hub_builds.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "core/files.hpp"
#include "core/strings.hpp"

namespace torchlap::attention::detail {
namespace {

namespace fs = std::filesystem;

/// Larger is better: made for this very libtorch, then the newest CUDA, then the newest ABI.
using BuildRank = std::tuple<bool, std::int64_t, std::int64_t>;

std::optional<std::int64_t> number_after(std::string_view prefix, std::string_view text) {
  return text.starts_with(prefix) ? torchlap::detail::parse_integer(text.substr(prefix.size()))
                                  : std::nullopt;
}

/// Reads "torch211[-cxx11]-cu130-x86_64-linux" and "torch-stable-abi210-cpu-x86_64-linux".
std::optional<BuildRank> rank_build(const std::string& name, const HubTarget& target) {
  const std::string stable_prefix = "torch-stable-";
  const bool stable = name.starts_with(stable_prefix);
  std::vector<std::string> parts =
      torchlap::detail::split(name.substr(stable ? stable_prefix.size() : 0), '-');
  std::erase(parts, "cxx11");
  if (parts.size() != 4 || parts[2] != target.machine || parts[3] != "linux") {
    return std::nullopt;
  }
  const auto minor =
      number_after(fmt::format("{}{}", stable ? "abi" : "torch", target.torch_major), parts[0]);
  if (!minor || (stable ? *minor > target.torch_minor : *minor != target.torch_minor)) {
    return std::nullopt;
  }
  // A build runs on later releases of its major version of CUDA.
  const auto cuda = parts[1] == "cpu" ? 0 : number_after("cu", parts[1]);
  if (!cuda || *cuda / 10 != target.cuda / 10 || *cuda > target.cuda) {
    return std::nullopt;
  }
  return BuildRank{!stable, *cuda, *minor};
}

/// Older builds keep the library in a Python package one folder down.
std::optional<fs::path> library_in(const fs::path& build) {
  std::optional<fs::path> found;
  std::error_code absent;
  for (const auto& entry : fs::recursive_directory_iterator(build, absent)) {
    if (entry.path().extension() == ".so" && entry.exists(absent) &&
        (!found || entry.path() < *found)) {
      found = entry.path();
    }
  }
  return found;
}

/// The highest N among the cache's branches vN that lead to the snapshot, or 0.
std::int64_t version_of(const fs::path& snapshot) {
  namespace core = torchlap::detail;
  std::int64_t highest = 0;
  std::error_code absent;
  for (const auto& branch :
       fs::directory_iterator(snapshot.parent_path().parent_path() / "refs", absent)) {
    const auto version = number_after("v", branch.path().filename().string());
    if (version && branch.is_regular_file(absent) &&
        core::trim(core::read_bytes(branch.path())) == snapshot.filename().string()) {
      highest = std::max(highest, *version);
    }
  }
  return highest;
}

}  // namespace

std::string hub_build_name(const HubTarget& target) {
  return fmt::format("torch{}{}-cxx11-{}-{}-linux", target.torch_major, target.torch_minor,
                     target.cuda == 0 ? "cpu" : fmt::format("cu{}", target.cuda), target.machine);
}

std::optional<fs::path> find_hub_library(const fs::path& folder, const HubTarget& target) {
  std::vector<fs::path> candidates{folder.has_filename() ? folder : folder.parent_path()};
  std::error_code absent;
  for (const fs::path& parent : {folder, folder / "build"}) {
    for (const auto& entry : fs::directory_iterator(parent, absent)) {
      candidates.push_back(entry.path());
    }
  }
  std::map<BuildRank, fs::path> libraries;
  for (const fs::path& build : candidates) {
    if (const auto rank = rank_build(build.filename().string(), target)) {
      if (const auto library = library_in(build)) {
        libraries.emplace(*rank, *library);
      }
    }
  }
  return libraries.empty() ? std::nullopt : std::optional(libraries.rbegin()->second);
}

std::vector<fs::path> newest_first(std::vector<fs::path> snapshots) {
  std::ranges::stable_sort(snapshots, std::greater(), version_of);
  return snapshots;
}

std::string hub_fetch_command(const std::string& repository, const HubTarget& target) {
  // The branch main has only a repository's first version. This one's third is its first that is
  // built for the stable ABI, and so for libtorch versions that came after it.
  const int version = repository == kDefaultHubRepository ? 3 : 1;
  const std::string rest = fmt::format(
      "*-{}-{}-linux/*", target.cuda == 0 ? "cpu" : fmt::format("cu{}?", target.cuda / 10),
      target.machine);
  return fmt::format(
      "hf download {0} --repo-type kernel --revision v{4} --include 'build/torch{1}{2}{3}' "
      "--include 'build/torch-stable-abi{3}'",
      repository, target.torch_major, target.torch_minor, rest, version);
}

}  // namespace torchlap::attention::detail
