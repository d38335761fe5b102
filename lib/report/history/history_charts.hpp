#pragma once

#include "core/json.hpp"
#include "report/charts/drawing.hpp"

namespace torchlap::detail {

/// Both have a panel for each study, model, dtype, device and workload, and in it a mode for each
/// backend and identity, so that different work is never averaged or joined by a line.
struct HistoryCharts {
  /// Each mode's mean tokens/s, time a token, total time and memory.
  Drawing comparison;
  /// Each mode's mean in each run, by date.
  Drawing trend;
};

/// `runs` is a list of objects. A value of the wrong type counts as unknown.
HistoryCharts history_charts(const Json& runs);

}  // namespace torchlap::detail
