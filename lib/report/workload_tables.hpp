#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/document.hpp"
#include "results/analysis.hpp"

namespace torchlap::detail {

/// A workload's verdicts and times, what its backends lose, and its details. The first few of the
/// study's `columns` go beside the times, and the rest with the details.
std::vector<Table> workload_tables(const WorkloadView& workload, std::vector<Column> columns);

/// A row for each comparison that has parts, led by its member `name` under `heading`. Nothing if
/// none has.
std::optional<Table> parts_table(const Comparisons& comparisons, const std::string& heading,
                                 std::string Comparison::* name);

}  // namespace torchlap::detail
