#pragma once

#include <string>
#include <vector>

#include "results/analysis.hpp"
#include "torchlap/results/results.hpp"

// How tables and charts word the same results.
namespace torchlap::detail {

/// Whether the workloads are so many, or so alike, that each gets one row and not one table.
bool is_sweep(const Results& results, std::size_t workloads);
/// Whether any speedup comes from paired calls, and so not from the whole runs that give the times.
bool pairs_calls(const WorkloadView& workload);
bool pairs_calls(const Results& results);
/// In the order of first appearance.
std::vector<std::string> backends_of(const Results& results);
/// The study's own columns, or else its rates.
std::vector<Column> columns_of(const Results& results);

/// What `dispatch_count` counts, if that is the same in all of the workload's cells.
std::optional<std::string> what_is_dispatched(const WorkloadView& workload);

/// The difference in work that left the comparison without a verdict, if one did.
std::optional<std::string> unfair_work(const WorkloadView& workload, const Comparison& comparison);

/// The model, dtype, device, threads and load time, and whether outputs went unchecked.
std::string describe_setup(const Results& results);
/// Empty if the cell has no such metric.
std::string metric_text(const CellResult& cell, const std::string& metric);
/// Without the unit if the column's title ends with it.
std::string column_text(const std::map<std::string, Metric>& metrics, const Column& column);
std::string speedup_text(double speedup);
/// "1.10 to 1.14".
std::string interval_text(const Interval& interval);

}  // namespace torchlap::detail
