#pragma once

#include <filesystem>
#include <optional>

#include "calls/layers.hpp"
#include "run/bound_cell.hpp"

namespace torchlap::detail {

/// What the other backends of a workload are checked against.
struct Baseline {
  std::string backend;
  Outputs outputs{};
  /// The dtype whose rounding the outputs may have.
  at::ScalarType precision = at::kFloat;
  /// Whether its runs give the same outputs, once the default generators are seeded.
  bool repeats = false;
  bool ran_dropout = false;
  LayerRecord layers{};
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
  /// Whether the baseline is this very backend, with no configurations, in another process.
  bool baseline_is_other_build = false;
  /// Null if the baseline's backend has no attention kernel, or is not known.
  const attention::Kernel* baseline_kernel = nullptr;
  /// For the first cell: whether a later one may need its layers.
  bool records_layers = false;
};

/// Runs the cell once, untimed. Marks `result` as wrong if it is, adds notes and the error, and
/// arms the cell's watch. Returns what later cells could be checked against.
Baseline check_cell(BoundCell& cell, const CheckSetup& setup, CellResult& result);

/// Why the backend, having run, made no difference; or nothing.
std::optional<std::string> why_unused(BoundCell& cell);

}  // namespace torchlap::detail
