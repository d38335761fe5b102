#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap::detail {

/// Every cached snapshot of a repository ("owner/name"), that of the main branch first.
TORCHLAP_API std::vector<std::filesystem::path> cached_snapshots(
    const std::string& repository, const std::string& kind = "models");

/// Whether the text could name a repository.
TORCHLAP_API bool is_hub_name(const std::string& name);

/// If set, it is given a line with `hf`'s progress bar whenever more of a download on this thread
/// has arrived.
inline thread_local std::function<void(const std::string&)> on_download_progress;

/// Downloads the files that match the patterns with `hf`, and returns the snapshot's folder.
/// Throws InputError.
TORCHLAP_API std::filesystem::path download_snapshot(const std::string& repository,
                                                     const std::vector<std::string>& include,
                                                     const std::vector<std::string>& exclude = {});

}  // namespace torchlap::detail
