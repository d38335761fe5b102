#include "timing/cuda/nvml_monitor.hpp"

#include <dlfcn.h>

#include <array>
#include <utility>
#include <vector>

#include "core/strings.hpp"

namespace torchlap::detail {
namespace {

// The part of NVML's binary interface that is used here. Its header comes with no torch wheel.
using NvmlDevice = void*;
constexpr int kNvmlSmClock = 1;
constexpr int kNvmlDieSensor = 0;
struct NvmlUtilization {
  unsigned gpu;
  unsigned memory;
};
struct NvmlProcess {
  unsigned id;
  unsigned long long bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

class NvmlMonitor : public DeviceMonitor {
 public:
  explicit NvmlMonitor(const std::string& library)
      : library_(::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
    started_ = library_ != nullptr && call("nvmlInit_v2");
  }
  NvmlMonitor(const NvmlMonitor&) = delete;
  NvmlMonitor& operator=(const NvmlMonitor&) = delete;
  ~NvmlMonitor() override {
    if (started_) {
      call("nvmlShutdown");
    }
    if (library_ != nullptr) {
      ::dlclose(library_);
    }
  }

  bool find(const std::string& pci_bus_id) {
    return started_ && call("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str(), &device_);
  }

  DeviceClock clock() override {
    DeviceClock clock{.limited_by = clock_limits()};
    unsigned value = 0;
    if (call("nvmlDeviceGetClockInfo", device_, kNvmlSmClock, &value)) {
      clock.mhz = value;
    }
    if (call("nvmlDeviceGetMaxClockInfo", device_, kNvmlSmClock, &value)) {
      clock.default_mhz = value;
    }
    return clock;
  }

  std::optional<double> energy_joules() override {
    unsigned long long millijoules = 0;
    if (!call("nvmlDeviceGetTotalEnergyConsumption", device_, &millijoules)) {
      return std::nullopt;
    }
    return static_cast<double>(millijoules) / 1000;
  }

  DeviceState state() override {
    DeviceState state;
    unsigned value = 0;
    if (call("nvmlDeviceGetEnforcedPowerLimit", device_, &value)) {
      state.power_limit_w = value / 1000.0;
    }
    if (call("nvmlDeviceGetTemperature", device_, kNvmlDieSensor, &value)) {
      state.temperature_c = value;
    }
    if (NvmlUtilization use{}; call("nvmlDeviceGetUtilizationRates", device_, &use)) {
      state.utilization_percent = use.gpu;
    }
    // In a container NVML's process ids are the host's, so ours is counted, not matched.
    std::vector<NvmlProcess> processes(256);
    value = processes.size();
    if (call("nvmlDeviceGetComputeRunningProcesses_v3", device_, &value, processes.data())) {
      state.other_processes = value > 0 ? value - 1 : 0;
    }
    return state;
  }

 private:
  std::string clock_limits() const {
    // An idle GPU and clocks that the user has set are reasons too, but not throttling.
    constexpr std::array<std::pair<unsigned long long, const char*>, 5> kReasons{
        {{0x04, "power cap"},
         {0x08, "hardware slowdown"},
         {0x20, "temperature"},
         {0x40, "critical temperature"},
         {0x80, "power brake"}}};
    unsigned long long active = 0;
    if (!call("nvmlDeviceGetCurrentClocksThrottleReasons", device_, &active)) {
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

  /// Whether it succeeded. A function that an old driver lacks reads as failing.
  template <class... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library_, name));
    return function != nullptr && function(arguments...) == 0;
  }

  void* library_;
  bool started_ = false;
  NvmlDevice device_{};
};

}  // namespace

std::unique_ptr<DeviceMonitor> nvml_monitor(const std::string& pci_bus_id,
                                            const std::string& library) {
  auto monitor = std::make_unique<NvmlMonitor>(library);
  return monitor->find(pci_bus_id) ? std::move(monitor) : nullptr;
}

}  // namespace torchlap::detail
