#include <dlfcn.h>
#include <nvml.h>

#include "support/catch.hpp"
#include "timing/cuda/nvml_monitor.hpp"

namespace torchlap::detail {
namespace {

template <class T>
T& stand_in(const char* variable) {
  static void* const library = ::dlopen(NVML_STAND_IN, RTLD_NOW);
  return *static_cast<T*>(::dlsym(library, variable));
}

TEST_CASE("without NVML, or without the device, there is no monitor") {
  CHECK_FALSE(nvml_monitor("00000000:3b:00.0", "libno-such-nvml.so"));
  CHECK_FALSE(nvml_monitor("00000000:01:00.0", NVML_STAND_IN));
  CHECK(stand_in<int>("stand_in_sessions") == 0);
}

TEST_CASE("readings are converted, and one that fails is absent") {
  const auto monitor = nvml_monitor("00000000:3b:00.0", NVML_STAND_IN);
  REQUIRE(monitor);
  CHECK(monitor->energy_joules() == 1.5);
  const DeviceState state = monitor->state();
  CHECK(monitor->clock().mhz == 1700);
  CHECK(monitor->clock().default_mhz == 1980);
  CHECK(state.power_limit_w == 700);
  CHECK(state.other_processes == 2);
  CHECK_FALSE(state.utilization_percent);
  CHECK_FALSE(state.temperature_c);
}

TEST_CASE("idling and set clocks are not throttling") {
  const auto monitor = nvml_monitor("00000000:3b:00.0", NVML_STAND_IN);
  auto& reasons = stand_in<unsigned long long>("stand_in_throttle_reasons");
  reasons = nvmlClocksThrottleReasonGpuIdle | nvmlClocksThrottleReasonApplicationsClocksSetting;
  CHECK(monitor->clock().limited_by.empty());
  reasons |= nvmlClocksThrottleReasonSwPowerCap | nvmlClocksThrottleReasonSwThermalSlowdown;
  CHECK(monitor->clock().limited_by == "power cap, temperature");
  reasons = nvmlClocksThrottleReasonHwSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown |
            nvmlClocksThrottleReasonHwPowerBrakeSlowdown;
  CHECK(monitor->clock().limited_by == "hardware slowdown, critical temperature, power brake");
}

}  // namespace
}  // namespace torchlap::detail
