#pragma once

#include <functional>

#include "calls/other_threads.hpp"
#include "schedule/watched_run.hpp"
#include "timing/lap_log.hpp"

namespace torchlap::detail {

/// The seconds that watching adds to the host's work for one call.
struct WatchCosts {
  double layer = 0;
  double outer_operator = 0;
  double inner_operator = 0;
};

/// `call_layers` calls so many layers that do nothing, as the pipeline's language calls them.
WatchCosts measure_watch_costs(c10::Stream stream,
                               const std::function<void(std::int64_t)>& call_layers);

/// The seconds that matrix products of this dtype take at best, from their operations and bytes.
using LeastTime = std::function<double(at::ScalarType, double, double)>;

struct Watched {
  WatchedRun run;
  /// The longest time in which the thread called no layer or operator, as a share of the run.
  double longest_pause = 0;
};

/// Calls `run`, and times its layers and operators. `log` has the run's stages, and `other_threads`
/// must be watching. On a GPU, events mark the layers and the outermost operators, and nothing
/// waits until the run has ended.
Watched watch_run(LapLog& log, const WatchCosts& costs, const LeastTime& least_time,
                  OtherThreads& other_threads, const std::function<void()>& run);

}  // namespace torchlap::detail
