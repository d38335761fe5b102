#pragma once

#include <filesystem>
#include <string>

#include "torchlap/results/golden.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// For a terminal: a current-against-golden table each for time, dispatch count, size and memory,
/// and then the failures.
TORCHLAP_API std::string to_text(const GoldenReport& report);

/// Writes the same as job_summary.md, and a test case a check as junit.xml. Also appends the
/// summary to the file that $GITHUB_STEP_SUMMARY names, if it is set. Throws Error.
TORCHLAP_API void write_golden_reports(const GoldenReport& report,
                                       const std::filesystem::path& folder);
/// Removes those two files where `write_golden_reports` wrote them, so that they cannot pass for
/// the outcome of a later gate.
TORCHLAP_API void remove_golden_reports(const std::filesystem::path& folder);

}  // namespace torchlap
