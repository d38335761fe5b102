#pragma once

#include <filesystem>
#include <optional>

#include "run/bound_cell.hpp"

namespace torchlap::detail {

/// What the other backends of a workload are checked against.
struct Baseline {
  std::string backend;
  Outputs outputs;
};

void save_baseline(const Baseline& baseline, const std::filesystem::path& file);
Baseline load_baseline(const std::filesystem::path& file);

struct CheckSetup {
  /// The study's own check, if it has one.
  const Check& check;
  /// Null for the workload's first cell.
  const Baseline* baseline;
  /// Whether the baseline's backend differs from this cell's in its attention kernel alone.
  bool same_but_for_kernel;
};

/// Runs the cell once, untimed. Marks `result` as wrong if it is, and adds notes. Returns the
/// outputs, copied if they are to be the baseline.
Outputs check_cell(BoundCell& cell, const CheckSetup& setup, CellResult& result);

/// Why the backend, having run, made no difference; or nothing.
std::optional<std::string> why_unused(const BoundCell& cell);

}  // namespace torchlap::detail
