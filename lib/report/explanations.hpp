#pragma once

#include "report/document.hpp"
#include "results/finding.hpp"

// Where the time goes and why backends differ, in words and tables.
namespace torchlap::detail {

/// "71%" or "0.43%".
std::string share_text(double share);
/// "+140%" or "-0.43%".
std::string extra_text(double extra);
/// An operator's name, with the side that alone runs it.
std::string operator_text(const OperatorDifference& difference, const Comparison& comparison);

/// "Linear layers take 71% of the time, and attention 5%." Empty without a breakdown.
std::string time_sentence(Scope scope);
/// For each comparison that was explained, up to a few: what its difference comes from.
std::vector<std::string> reason_lines(const Results& results);
/// Between builds: the Python packages whose versions differ. Empty if none does.
std::string package_sentence(const Results& results);

/// The largest rows of the baseline's breakdown, and of each comparison's differences.
std::vector<Table> explanation_tables(const WorkloadView& workload);

}  // namespace torchlap::detail
