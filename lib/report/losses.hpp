#pragma once

#include <optional>
#include <string>

#include "report/document.hpp"
#include "results/finding.hpp"

// What reports say of lossy backends.
namespace torchlap::detail {

/// The cell's status, or "ok, lossy".
TableEntry status_entry(const CellResult& cell);

/// Each backend's error and quality. Nothing unless one of them is lossy.
std::optional<Table> loss_table(const WorkloadView& workload);

/// For each backend that is not chosen because of its loss: what it gains, and what it loses.
std::vector<std::string> trade_lines(const Results& results, Scope scope);

/// "a is lossy: its error is 1.2%, ...", with the worst figures in `scope`. Empty if it is not.
std::string loss_sentence(Scope scope, const std::string& backend);

}  // namespace torchlap::detail
