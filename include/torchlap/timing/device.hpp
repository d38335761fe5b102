#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap {

/// "cpu", "cuda" or "cuda:1"; "auto" is CUDA where there is a GPU. Throws InputError for a device
/// that is not here.
TORCHLAP_API c10::Device parse_device(const std::string& name);
/// "fp32", "fp16", "bf16" or "fp64", and torch's names for them. Throws InputError.
TORCHLAP_API c10::ScalarType parse_dtype(const std::string& name);
/// The short name that `parse_dtype` takes, or libtorch's name for another type.
TORCHLAP_API std::string dtype_name(c10::ScalarType dtype);
/// fp32 on the CPU, where half precision can be a hundred times slower, and bf16 elsewhere.
TORCHLAP_API c10::ScalarType default_dtype(c10::Device device);

/// The product name, such as "NVIDIA H100 80GB HBM3".
TORCHLAP_API std::string device_name(c10::Device device);
/// Bytes that could still be allocated.
TORCHLAP_API std::int64_t available_memory(c10::Device device);
/// Waits for all work on the device.
TORCHLAP_API void synchronize(c10::Device device);

/// Device work that was recorded once and can be queued again.
class TORCHLAP_API Graph {
 public:
  virtual ~Graph() = default;
  /// Queues the work on the current stream.
  virtual void replay() = 0;
};

/// Whether `capture_graph` and `graph_timer` work on the device: true for CUDA in a build with it,
/// and false for the CPU.
TORCHLAP_API bool supports_graphs(c10::Device device);
/// Records what `work` queues on the current stream, without running it. `work` must have run
/// before, and must not wait for the device. Throws Unsupported if it cannot be recorded.
TORCHLAP_API std::unique_ptr<Graph> capture_graph(c10::Device device,
                                                  const std::function<void()>& work);

/// Records one graph at each call, as `capture_graph` does.
using GraphCapturer = std::function<std::unique_ptr<Graph>(const std::function<void()>& work)>;
/// For graphs that share one pool of memory. They must not run at once, and what one allocates is
/// valid only until another runs. Their work may draw from `generators`, as from the default one.
TORCHLAP_API GraphCapturer graph_capturer(c10::Device device,
                                          const std::vector<at::Generator>& generators = {});

}  // namespace torchlap
