#pragma once

#include <filesystem>
#include <string_view>

// Tells the files that torchlap wrote from a user's own of the same name, by what they hold. That
// stays true of a folder that was copied, and of a run that was killed.
namespace torchlap::detail {

/// The last line of a Markdown report. It does not show.
inline constexpr std::string_view kMarkdownMark = "[//]: # (written by torchlap)\n";
/// The line that opens each run's part of a worker's log.
inline constexpr std::string_view kLogMark = "[torchlap: what the pipeline printed]\n";

/// Whether this is a report, chart, journal or log that torchlap wrote. Its name says which it
/// should be.
bool is_own_file(const std::filesystem::path& file);

/// Throws InputError if writing this file would lose one that torchlap did not write.
void require_replaceable(const std::filesystem::path& file);
/// `require_replaceable` for a log. A log of an earlier release gets our mark, so that it stays
/// ours once that release's results are gone.
void claim_log(const std::filesystem::path& file);

/// Removes the file if torchlap wrote it. A link is the user's own arrangement, and stays.
void remove_own_file(const std::filesystem::path& file);

}  // namespace torchlap::detail
