#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "torchlap/report/reporter.hpp"

namespace torchlap::detail {

/// What an earlier run left.
struct Journal {
  /// The run's id and start, which a resumed run keeps.
  Params environment;
  std::vector<CellResult> cells;
};

/// Empty if there is no such file. A last line that was cut short is ignored. Throws InputError if
/// the journal is damaged, or of a study with another identity.
Journal read_journal(const std::filesystem::path& file, const Params& identity);

/// Appends cells to the journal as they finish.
std::shared_ptr<Reporter> journal_reporter(std::filesystem::path file, Params identity);

}  // namespace torchlap::detail
