#pragma once

#include <span>
#include <string>
#include <vector>

#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// In the environment of a comparison between builds that is a gate: the percentage of time that
/// the new build may add, or true where only estimates are held to a limit.
inline constexpr const char* kGateKey = "gate";

using Comparisons = std::vector<const Comparison*>;

/// The cells of one workload, with their comparisons.
struct WorkloadView {
  std::string name;
  std::vector<const CellResult*> cells;
  Comparisons comparisons;

  /// Null for the baseline and for cells that were not ranked.
  const Comparison* comparison_of(const CellResult& cell) const;
  /// Whether some other cell was compared with this one.
  bool is_baseline(const CellResult& cell) const;
};

/// Null if the workload has no such cell.
const CellResult* cell_of(const WorkloadView& workload, const std::string& backend);

/// The first cell that has a time, or null.
const CellResult* baseline_of(const WorkloadView& workload);

std::int64_t count_verdicts(const Comparisons& comparisons, Verdict verdict);
Comparisons with_verdict(Comparisons comparisons, Verdict verdict);
/// A backend's comparisons with the study's first backend.
Comparisons against_first(const Results& results, const std::string& backend);

/// The workloads in the order of first appearance. The views point into `results`.
std::vector<WorkloadView> by_workload(const Results& results);

/// Whether the cell's times and figures stand.
inline bool is_timed(const CellResult& cell) {
  return cell.status == Status::ok || cell.status == Status::too_lossy;
}

/// Whether the cell can be compared.
inline bool is_ranked(const CellResult& cell) { return is_timed(cell) && !cell.samples_s.empty(); }

/// Whether its backend has a `tolerance`, differs from the baseline, or has a coarser precision.
inline bool is_lossy(const CellResult& cell) {
  return cell.metrics.contains("tolerance") || cell.differs || cell.coarser;
}

/// Whether its time is so far past what the device can do that it gets no verdict.
bool beats_ceiling(const CellResult& cell);

/// Independent observations of ln(baseline time / backend time): one a round, or one a launch
/// where processes were restarted.
std::vector<double> log_ratios(const CellResult& baseline, const CellResult& cell, bool paired);

/// Sets the median, mean, spread and percentiles from the samples.
TORCHLAP_API void add_time_metrics(CellResult& cell);

/// Compares every ranked cell of one workload with the first.
std::vector<Comparison> compare_cells(std::span<const CellResult* const> cells, bool paired,
                                      std::int64_t planned_comparisons);

}  // namespace torchlap::detail
