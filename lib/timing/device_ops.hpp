#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/machine.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {

/// Keeps a stream from starting what is queued behind it. It fills the device, so that a kernel on
/// another stream cannot run untimed meanwhile.
class StreamHold {
 public:
  /// Lets go, if `release` has not.
  virtual ~StreamHold() = default;
  virtual void release() = 0;
  /// Whether it let go by itself, at its limit. Known once the stream has passed it.
  virtual bool timed_out() const = 0;
};

struct DeviceState {
  std::optional<double> temperature_c;
  std::optional<double> utilization_percent;
  std::optional<std::int64_t> other_processes;
  std::optional<double> power_limit_w;
};

struct DeviceClock {
  std::optional<double> mhz;
  /// What it runs at when nothing holds it down.
  std::optional<double> default_mhz;
  /// What holds it down now, or "".
  std::string limited_by;
};

/// Reads a device's sensors, and never sets anything.
class DeviceMonitor {
 public:
  virtual ~DeviceMonitor() = default;
  /// Cheap enough to call after every sample.
  virtual DeviceClock clock() = 0;
  /// A running total, which the device updates about ten times a second.
  virtual std::optional<double> energy_joules() = 0;
  virtual DeviceState state() = 0;
};

/// What one kind of device can do beyond c10's streams and events. It holds no decisions: those are
/// in the code that calls it, which is tested on a simulated device. The defaults suit the CPU.
class TORCHLAP_API DeviceOps {
 public:
  virtual ~DeviceOps() = default;

  /// The host's clock.
  virtual Seconds now() { return monotonic_now(); }
  virtual std::string name(c10::Device device);
  /// Versions of the driver and its libraries.
  virtual Params versions() { return {}; }
  virtual std::int64_t available_memory(c10::Device /*device*/) { return available_host_bytes(); }
  /// The size of the last-level cache.
  virtual std::int64_t cache_bytes(c10::Device device);
  /// Returns a call that evicts that cache.
  virtual std::function<void()> cache_flusher(c10::Device device);
  virtual at::Generator make_generator(c10::Device device);
  /// Copies a CPU tensor to the device, without waiting for the work that is queued there. While a
  /// graph is recorded the copy is made once, outside it, so the result must only be read.
  virtual at::Tensor upload(const at::Tensor& host, c10::Device device);

  /// Keeps the host busy this long.
  virtual void spin_host(Seconds duration);
  /// Queues work that takes exactly this long.
  virtual void spin(c10::Stream /*stream*/, Seconds duration) { spin_host(duration); }
  /// Null if streams cannot be held.
  virtual std::unique_ptr<StreamHold> hold(c10::Stream /*stream*/, Seconds /*limit*/) {
    return nullptr;
  }
  virtual bool supports_graphs() { return false; }
  virtual GraphCapturer capturer(c10::Device device, const std::vector<at::Generator>& generators);
  /// Whether this thread's current stream is being recorded, and so runs nothing.
  virtual bool is_capturing() { return false; }
  /// Whether the process holds a recorded graph on this device, whose replays call no operator.
  virtual bool holds_graphs(c10::Device /*device*/) { return false; }
  /// Null if there are no sensors to read.
  virtual std::unique_ptr<DeviceMonitor> monitor(c10::Device /*device*/) { return nullptr; }

  /// Named ranges for a system profiler.
  virtual void push_range(const std::string& /*name*/) {}
  virtual void pop_range() {}
};

TORCHLAP_API DeviceOps& ops_for(c10::Device device);
/// Replaces the operations of one kind of device. Call it before that device is used.
void set_device_ops(c10::DeviceType type, DeviceOps& ops);

/// Null in a build without CUDA.
DeviceOps* cuda_ops();
/// Why no CUDA device can be used, or "".
std::string cuda_absence();

/// Gives a device with no index that of the current one. Throws InputError if it is not here.
TORCHLAP_API c10::Device resolve_device(c10::Device device);
TORCHLAP_API c10::Stream current_stream(c10::Device device);

}  // namespace torchlap::detail
