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
  const StudyOptions& options;
  /// The study's own check, if it has one.
  const Check& check;
  /// Null for the workload's first cell.
  const Baseline* baseline;
  /// Whether the baseline's backend differs from this cell's in its attention kernel alone.
  bool same_but_for_kernel;
  std::optional<double> baseline_tolerance{};
  /// The coarsest that the baseline's parts `dtype` and `autocast` name.
  std::optional<at::ScalarType> baseline_part_dtype{};
  /// The dtype that the baseline was given.
  std::optional<at::ScalarType> baseline_dtype{};
  /// Whether the baseline is this very backend, with no configurations, in another process.
  bool baseline_is_other_build = false;
};

/// Runs the cell once, untimed. Marks `result` as wrong if it is, adds notes and the error, and
/// arms the cell's watch. Returns a copy of the outputs.
Outputs check_cell(BoundCell& cell, const CheckSetup& setup, CellResult& result);

/// After timing, with the backend in force: why the kernel is no longer right, or nothing.
std::optional<std::string> audit_again(BoundCell& cell, const StudyOptions& options,
                                       CellResult& result);

/// Why the backend, having run, made no difference; or nothing.
std::optional<std::string> why_unused(BoundCell& cell);

}  // namespace torchlap::detail
