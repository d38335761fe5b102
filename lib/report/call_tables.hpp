#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "report/document.hpp"
#include "results/analysis.hpp"

// Where calls were paired, the speedups and the times come from different runs. A few whole runs
// can disagree with the speedup by chance, so the two never share a table.
namespace torchlap::detail {

/// The verdicts, where each backend wins and loses, and the whole runs with these columns.
std::vector<Table> call_tables(const WorkloadView& workload, std::span<const Column> columns);

/// A row for each comparison that has parts, led by its member `name` under `heading`. Nothing if
/// none has.
std::optional<Table> parts_table(std::span<const Comparison* const> comparisons,
                                 const std::string& heading, std::string Comparison::* name);

}  // namespace torchlap::detail
