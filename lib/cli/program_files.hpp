#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "schedule/journal.hpp"
#include "torchlap/cli/main.hpp"

// The files that a benchmark program is made of, and those that it is given.
namespace torchlap::detail {

/// The code that this process has loaded so far: its executable, libraries and scripts.
std::vector<std::filesystem::path> loaded_code(const Program& program);

/// A digest of the executable, and of the script that it runs.
std::string program_digest(const Program& program);

/// Throws InputError if the journal's cells were measured with other code than this run has loaded.
void require_same_code(const Journal& journal, const std::string& program, const CodeRecord& code);

/// The files that the arguments name, other than as the value of `--capture-cases`.
std::vector<std::filesystem::path> files_named_by(const std::vector<std::string>& arguments);

}  // namespace torchlap::detail
