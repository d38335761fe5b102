#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "results/analysis.hpp"
#include "torchlap/results/results.hpp"

// The words and figures that tables, charts and the answer share.
namespace torchlap::detail {

/// Whether the workloads are so many, or so alike, that each gets one row and not one table.
bool is_sweep(const Results& results, std::size_t workloads);
/// Whether any speedup comes from paired calls, and so not from the whole runs that give the times.
bool pairs_calls(const WorkloadView& workload);
bool pairs_calls(const Results& results);
/// The backends' names, in the order of first appearance.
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

// The pieces of the answer's sentences. Each is of bounded length, whatever the names hold.

/// A name on one line, cut if it is long.
std::string name_text(std::string_view name);
/// "a, b or c", and past four "a, b, c or 9 more". The items are used as they are.
std::string list_text(std::vector<std::string> items, std::string_view conjunction);
/// The names of one or two workloads, or else "40 workloads (such as a)".
std::string workloads_text(const std::vector<std::string>& names);
/// "1.08x".
std::string rounded_speedup(double speedup);
/// As `rounded_speedup`, but rounded up, so that an upper limit stays one.
std::string speedup_limit(double speedup);
/// "1.08x (1.06 to 1.10)".
std::string speedup_with_interval(double speedup, const Interval& interval, bool paired);
/// "faster than a on 3 of 5 workloads, slower on 1 and not compared on 1". `lead` comes first.
std::string verdict_counts(const Comparisons& comparisons, Verdict lead, std::string_view baseline,
                           std::int64_t workloads);
/// A sentence on the budget that these unresolved comparisons need, or "" if that is not known.
std::string budget_advice(const Comparisons& unresolved);
/// Amdahl's law: "no kernel can give more than 1.06x". Nothing for a share that sets no limit.
std::optional<std::string> gain_ceiling(double percent);
/// With a space between those that are not empty.
std::string join_sentences(std::vector<std::string> sentences);

}  // namespace torchlap::detail
