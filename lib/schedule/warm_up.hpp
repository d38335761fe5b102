#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "torchlap/core/seconds.hpp"

namespace torchlap::detail {

/// A run this long warms itself: it makes most of its calls many times.
inline constexpr Seconds kLongRun{0.25};

struct WarmUp {
  /// The best window's time per call.
  double call_seconds = 0;
  /// The last window's time per call, with its resets and all else that is untimed.
  double cost_seconds = 0;
  /// Whether the warm-up ended at its cap, while times were still falling.
  bool capped = false;
};

/// Runs windows of calls until their time stops falling. `time_calls(n)` gives seconds per call.
/// `now` sizes the windows, since resets and flushes take time that no sample shows. A long
/// run is warm once it takes about as long as the one before it, the cold one included.
WarmUp warm_up(const std::function<double(std::int64_t)>& time_calls,
               const std::function<Seconds()>& now, Seconds at_least,
               std::optional<Seconds> budget = {}, std::optional<double> cold_seconds = {});

}  // namespace torchlap::detail
