// Stands in for the driver's NVML. The real header checks every signature.
#include <nvml.h>

#include <string_view>

// NOLINTBEGIN(readability-identifier-naming): the names are NVML's
extern "C" {

unsigned long long stand_in_throttle_reasons = 0;
int stand_in_sessions = 0;

nvmlReturn_t nvmlInit_v2() {
  ++stand_in_sessions;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown() {
  --stand_in_sessions;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* id, nvmlDevice_t* /*device*/) {
  return std::string_view(id) == "00000000:3b:00.0" ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t /*device*/,
                                                       unsigned long long* reasons) {
  *reasons = stand_in_throttle_reasons;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t /*device*/,
                                                 unsigned long long* millijoules) {
  *millijoules = 1500;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t /*device*/, nvmlClockType_t type,
                                    unsigned* clock) {
  *clock = type == NVML_CLOCK_SM ? 1700 : 1;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t /*device*/, nvmlClockType_t type,
                                       unsigned* clock) {
  *clock = type == NVML_CLOCK_SM ? 1980 : 1;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t /*device*/, unsigned* milliwatts) {
  *milliwatts = 700'000;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t /*device*/, nvmlUtilization_t* /*use*/) {
  return NVML_ERROR_NOT_SUPPORTED;  // as under MIG
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t /*device*/, unsigned* count,
                                                     nvmlProcessInfo_t* /*processes*/) {
  static_assert(sizeof(nvmlProcessInfo_t) == 24 && sizeof(nvmlUtilization_t) == 8 &&
                    NVML_TEMPERATURE_GPU == 0,
                "nvml_monitor.cpp declares these itself");
  if (*count < 3) {
    return NVML_ERROR_INSUFFICIENT_SIZE;
  }
  *count = 3;
  return NVML_SUCCESS;
}

// nvmlDeviceGetTemperature is left out, as a driver may leave any function out.
}
// NOLINTEND(readability-identifier-naming)
