#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "core/code_record.hpp"
#include "torchlap/report/reporter.hpp"

namespace torchlap::detail {

/// What an earlier run left.
struct Journal {
  /// The run's settings, as the user gave them.
  Params settings;
  /// The run's id, start and program, which a resumed run keeps.
  Params environment;
  std::vector<CellResult> cells;
  /// The study's identity, as in its results. Empty in a journal of release 0.1.
  Params identity;
  /// The code that the run had loaded. Empty in the journals of releases that recorded none.
  CodeRecord code;
  /// Whether the journal lies in the very folder where it was written, so that the paths in `code`
  /// mean what they did.
  bool is_in_place = false;

  /// Drops every cell of each workload that has such a cell, since a comparison needs its cells
  /// measured side by side.
  void forget_workloads(const std::function<bool(const CellResult&)>& is_stale);
};

/// Empty if there is no such file. A last line that was cut short is ignored, and so is a workload
/// whose worker was killed from outside. Throws InputError if the journal is damaged, or of a run
/// that was given other settings: those are known without the wait for the pipeline to load.
Journal read_journal(const std::filesystem::path& file, const Params& settings);

/// Reads a journal without checking its settings.
Journal read_journal(const std::filesystem::path& file);

/// Appends cells to the journal as they finish, each time with what `new_code` gives: the files
/// that were added to a CodeRecord.
std::shared_ptr<Reporter> journal_reporter(std::filesystem::path file, Params settings,
                                           std::function<Json()> new_code);

}  // namespace torchlap::detail
