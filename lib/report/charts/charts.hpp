#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "report/charts/drawing.hpp"
#include "results/analysis.hpp"

namespace torchlap::detail {

using Workloads = std::vector<WorkloadView>;

/// Every chart that an output folder may hold.
inline constexpr std::array kChartNames{"speedups", "times",   "stages", "ratios",
                                        "errors",   "scaling", "layers"};

// A panel a workload, and a row a backend.

/// `narrow` is for a phone.
enum class ChartWidth : std::uint8_t { wide, narrow };

/// Each speedup with its interval. Nothing if no backend was compared.
std::optional<Drawing> speedup_intervals(const Results& results, const Workloads& workloads,
                                         ChartWidth width = ChartWidth::wide);
Drawing time_bars(const Results& results, const Workloads& workloads);
/// Nothing if no cell has stages.
std::optional<Drawing> stage_bars(const Results& results, const Workloads& workloads);
/// Nothing if no cell has samples.
std::optional<Drawing> sample_strips(const Results& results, const Workloads& workloads);

/// A panel a cell, with the error that each layer adds. Nothing unless some layer adds one.
std::optional<Drawing> error_against_depth(const Results& results, const Workloads& workloads);
/// A dot a cell, its speedup against its error. Nothing unless a lossy backend was compared.
std::optional<Drawing> speed_against_error(const Results& results, const Workloads& workloads);

/// Throughput and latency along the first axis, with a line a backend. Nothing without a timed
/// point on an axis of several.
std::optional<Drawing> scaling_lines(const Results& results, const Workloads& workloads);

// For a sweep: a named row a case while they are few, and then a column a case.

/// Each backend's speed as a percentage of the first's. Nothing if none was compared.
std::optional<Drawing> sweep_ratios(const Results& results, const Workloads& workloads);
Drawing sweep_times(const Results& results, const Workloads& workloads);

}  // namespace torchlap::detail
