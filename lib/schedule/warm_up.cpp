#include "schedule/warm_up.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace torchlap::detail {

WarmUp warm_up(const std::function<double(std::int64_t)>& time_calls,
               const std::function<Seconds()>& now, Seconds at_least, std::optional<Seconds> budget,
               std::optional<double> cold_seconds) {
  // A small budget is not to be dwarfed by its warm-up.
  const Seconds window =
      std::clamp(budget.value_or(Seconds(2)) / 40, Seconds(0.002), Seconds(0.05));
  constexpr Seconds kCap{5};
  constexpr int kMinWindowsAtCap = 5;
  constexpr double kMaxCalls = 1e7;

  const Seconds start = now();
  double best = std::numeric_limits<double>::infinity();
  std::int64_t calls = 1;
  int windows = 0;
  int without_gain = 0;
  while (true) {
    const Seconds before = now();
    const double call_seconds = time_calls(calls);
    const Seconds took = now() - before;
    const auto size = static_cast<double>(calls);
    if (took < 0.7 * window && size < kMaxCalls) {
      // Too short to count as a window. One noisy reading must not inflate the next too far.
      calls = static_cast<std::int64_t>(
          std::min(std::ceil(size * std::min(window / took, 100.0)), kMaxCalls));
      continue;
    }
    ++windows;
    const double earlier = windows == 1 ? cold_seconds.value_or(best) : best;
    const bool long_and_steady =
        call_seconds >= kLongRun.count() && call_seconds >= 0.9 * earlier &&
        call_seconds <= 1.25 * earlier;  // a much slower one may have compiled something
    without_gain = call_seconds < 0.98 * best ? 0 : without_gain + 1;
    best = std::min(best, call_seconds);
    const Seconds spent = now() - start;
    const bool steady = long_and_steady || without_gain >= 2;
    if (spent >= at_least && (steady || (spent >= kCap && windows >= kMinWindowsAtCap))) {
      return {best, took.count() / size, !steady};
    }
  }
}

}  // namespace torchlap::detail
