#pragma once

#include <c10/core/Event.h>

#include "torchlap/core/seconds.hpp"

namespace torchlap::detail {

/// The default flag gives an event that cannot be timed. libtorch 2.16 has renamed this one.
template <class Flag = c10::EventFlag>
constexpr Flag timing_flag() {
  if constexpr (requires { Flag::TIMING; }) {
    return Flag::TIMING;
  } else {
    return Flag::BACKEND_DEFAULT;
  }
}

inline c10::Event timing_event(c10::DeviceType type) { return c10::Event(type, timing_flag()); }

/// Both events must have been reached.
inline Seconds time_between(const c10::Event& start, const c10::Event& stop) {
  return std::chrono::duration<double, std::milli>(start.elapsedTime(stop));
}

}  // namespace torchlap::detail
