#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "torchlap/results/results.hpp"

#include "torchlap/export.hpp"

namespace torchlap {

/// A command to run once for each line of a file of flags, with one table for all.
struct FlagLines {
  /// One column of the table.
  struct Figure {
    /// A key of `CellResult::metrics`. A cell that lacks it leaves the column empty.
    std::string metric{};
    /// The column's heading.
    std::string title{};
    /// Digits after the point.
    int decimals = 0;
  };

  /// Words part at white space outside quotes, and "#" begins a comment.
  std::filesystem::path file{};
  /// The flag that named the file, which no line may give again.
  std::string flag{};
  /// Takes a whole command line, as `measure` does.
  std::function<Results(const std::vector<std::string>&)> measure{};
  /// The table's columns, after the line itself.
  std::vector<Figure> figures{};
  /// What to add to a cell's line in brackets, or "".
  std::function<std::string(const CellResult&)> remark{};
};

/// Measures `arguments` with each line's flags added, and prints a GitHub table. `--out` gets the
/// table as sweep.md, and a folder for each line. A line that fails does not stop the next, and
/// makes the returned exit status 1. Throws InputError for a file with no lines or too many, and
/// Stopped.
TORCHLAP_API int measure_lines(const std::vector<std::string>& arguments, const FlagLines& lines);

}  // namespace torchlap
