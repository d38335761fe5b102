#include "timing/cuda/nvml_monitor.hpp"

#include <dlfcn.h>
#include <nvml.h>

#include <array>
#include <utility>
#include <vector>

#include "core/strings.hpp"

// The header gives each function's type, and the library its address. A function that an old driver
// lacks reads as failing.
#define TORCHLAP_NVML(function, ...) \
  call<decltype(&(function))>(#function __VA_OPT__(, ) __VA_ARGS__)

namespace torchlap::detail {
namespace {

class NvmlMonitor : public DeviceMonitor {
 public:
  explicit NvmlMonitor(const std::string& library)
      : library_(::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
    started_ = library_ != nullptr && TORCHLAP_NVML(nvmlInit_v2);
  }
  NvmlMonitor(const NvmlMonitor&) = delete;
  NvmlMonitor& operator=(const NvmlMonitor&) = delete;
  ~NvmlMonitor() override {
    if (started_) {
      TORCHLAP_NVML(nvmlShutdown);
    }
    if (library_ != nullptr) {
      ::dlclose(library_);
    }
  }

  bool find(const std::string& pci_bus_id) {
    return started_ &&
           TORCHLAP_NVML(nvmlDeviceGetHandleByPciBusId_v2, pci_bus_id.c_str(), &device_);
  }

  DeviceClock clock() override {
    DeviceClock clock{.limited_by = clock_limits()};
    unsigned value = 0;
    if (TORCHLAP_NVML(nvmlDeviceGetClockInfo, device_, NVML_CLOCK_SM, &value)) {
      clock.mhz = value;
    }
    if (TORCHLAP_NVML(nvmlDeviceGetMaxClockInfo, device_, NVML_CLOCK_SM, &value)) {
      clock.default_mhz = value;
    }
    return clock;
  }

  std::optional<double> energy_joules() override {
    unsigned long long millijoules = 0;
    if (!TORCHLAP_NVML(nvmlDeviceGetTotalEnergyConsumption, device_, &millijoules)) {
      return std::nullopt;
    }
    return static_cast<double>(millijoules) / 1000;
  }

  DeviceState state() override {
    DeviceState state;
    unsigned value = 0;
    if (TORCHLAP_NVML(nvmlDeviceGetEnforcedPowerLimit, device_, &value)) {
      state.power_limit_w = value / 1000.0;
    }
    if (TORCHLAP_NVML(nvmlDeviceGetTemperature, device_, NVML_TEMPERATURE_GPU, &value)) {
      state.temperature_c = value;
    }
    if (nvmlUtilization_t use{}; TORCHLAP_NVML(nvmlDeviceGetUtilizationRates, device_, &use)) {
      state.utilization_percent = use.gpu;
    }
    // In a container NVML's process ids are the host's, so ours is counted, not matched.
    std::vector<nvmlProcessInfo_t> processes(256);
    value = processes.size();
    if (TORCHLAP_NVML(nvmlDeviceGetComputeRunningProcesses_v3, device_, &value, processes.data())) {
      state.other_processes = value > 0 ? value - 1 : 0;
    }
    return state;
  }

 private:
  std::string clock_limits() const {
    // An idle GPU and clocks that the user has set are reasons too, but not throttling.
    constexpr std::array<std::pair<unsigned long long, const char*>, 5> kReasons{
        {{nvmlClocksThrottleReasonSwPowerCap, "power cap"},
         {nvmlClocksThrottleReasonHwSlowdown, "hardware slowdown"},
         {nvmlClocksThrottleReasonSwThermalSlowdown, "temperature"},
         {nvmlClocksThrottleReasonHwThermalSlowdown, "critical temperature"},
         {nvmlClocksThrottleReasonHwPowerBrakeSlowdown, "power brake"}}};
    unsigned long long active = 0;
    if (!TORCHLAP_NVML(nvmlDeviceGetCurrentClocksThrottleReasons, device_, &active)) {
      return "";
    }
    std::vector<std::string> reasons;
    for (const auto& [bit, reason] : kReasons) {
      if ((active & bit) != 0) {
        reasons.emplace_back(reason);
      }
    }
    return join(reasons, ", ");
  }

  template <class Function, class... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<Function>(::dlsym(library_, name));
    return function != nullptr && function(arguments...) == NVML_SUCCESS;
  }

  void* library_;
  bool started_ = false;
  nvmlDevice_t device_{};
};

}  // namespace

std::unique_ptr<DeviceMonitor> nvml_monitor(const std::string& pci_bus_id,
                                            const std::string& library) {
  auto monitor = std::make_unique<NvmlMonitor>(library);
  return monitor->find(pci_bus_id) ? std::move(monitor) : nullptr;
}

}  // namespace torchlap::detail
