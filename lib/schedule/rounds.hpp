#pragma once

#include <functional>
#include <random>
#include <span>

#include "core/machine.hpp"
#include "schedule/runner.hpp"
#include "torchlap/report/reporter.hpp"

namespace torchlap::detail {

/// Where the work on one workload stands.
struct Step {
  Phase phase;
  std::string backend;
  std::int64_t rounds = 0;
  std::optional<Seconds> time_left;
  std::string notice;
};

/// By backend.
using WatchedRuns = std::map<std::string, std::vector<WatchedRun>>;

struct RoundsContext {
  Settings settings;
  std::int64_t planned_comparisons = 1;
  std::mt19937_64& random;
  std::function<Seconds()> now = monotonic_now;
  /// Called between samples. It throws Stopped to end the study.
  std::function<void(const Step&)> report_progress = [](const Step&) {};
  /// Called at once for a cell that ends before the others.
  std::function<void(const CellResult&)> ended = [](const CellResult&) {};

  // For one launch of several.
  std::optional<std::int64_t> max_rounds;
  std::string baseline_file;
  bool probe = true;
  /// False once another process could not be timed without launch gaps.
  bool may_hold = true;
  /// If set, it gets the watched runs, and the cells get nothing from them.
  WatchedRuns* watched_runs = nullptr;
};

/// Takes the `pending` cells of one workload through tuning, check, warm-up, paired rounds and
/// probe. When a cell takes its process down, the others start over without it.
void measure_cells(Runner& runner, std::span<CellResult> cells, const RoundsContext& context);

/// As `measure_cells`, but with no probes and no second attempt. Throws ProcessLost.
void time_cells(CellRunner& runner, std::span<CellResult> cells, const RoundsContext& context);

/// Asks `runner` to add to a cell, without sending its samples there and back.
void update_cell(CellResult& cell, Runner& runner, CellResult (Runner::*operation)(CellResult));

}  // namespace torchlap::detail
