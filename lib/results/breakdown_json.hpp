#pragma once

#include "core/json.hpp"
#include "torchlap/results/breakdown.hpp"

// The readers throw for a value of another type, and for a share that no run can have.
namespace torchlap::detail {

Json or_null(std::optional<double> value);
std::optional<double> unless_null(const Json& value);

Json to_json(const Interval& interval);
Interval interval_from_json(const Json& ends);

Json to_json(const std::vector<BreakdownRow>& rows);
std::vector<BreakdownRow> breakdown_from_json(const Json& array);

Json to_json(const std::vector<LayerDifference>& differences);
std::vector<LayerDifference> differences_from_json(const Json& array);

}  // namespace torchlap::detail
