#pragma once

#include <filesystem>

namespace torchlap::detail {

/// Removes all that a run left in the folder, and the folder if that empties it. A folder with no
/// results is left alone.
void remove_run(const std::filesystem::path& folder);

}  // namespace torchlap::detail
