#pragma once

#include <memory>
#include <string>

#include "timing/device_ops.hpp"

namespace torchlap::detail {

/// Loads NVML at run time, so that a machine without it still runs. Null if the library or the
/// device is not found.
std::unique_ptr<DeviceMonitor> nvml_monitor(const std::string& pci_bus_id,
                                            const std::string& library = "libnvidia-ml.so.1");

}  // namespace torchlap::detail
