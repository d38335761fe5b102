#pragma once

#include "support/simulated_device.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {

inline Timing time_calls(Timer& timer, std::int64_t calls, const std::function<void()>& work) {
  const Outputs none;
  return timer.measure(
      [&]() -> const Outputs& {
        work();
        return none;
      },
      calls);
}

template <class Work>
CellResult simulate(const Work& work, StudyOptions options = {}) {
  if (options.device.is_cpu()) {
    options.device = SimulatedDevice::device();
  }
  options.console = false;
  return Study("simulated", options)
      .pipeline([&](const Workload&, Lap& lap) { return work(lap); })
      .run()
      .cells.front();
}

}  // namespace torchlap::testing
