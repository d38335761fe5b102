#include "timing/device_ops.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>

#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

using OpsTable = std::array<DeviceOps*, c10::COMPILE_TIME_MAX_DEVICE_TYPES>;

OpsTable& ops_table() {
  static OpsTable table = [] {
    static DeviceOps plain;
    OpsTable all;
    all.fill(&plain);
    if (cuda_ops() != nullptr) {
      all.at(static_cast<std::size_t>(c10::kCUDA)) = cuda_ops();
    }
    return all;
  }();
  return table;
}

}  // namespace

std::string DeviceOps::name(c10::Device device) {
  return device.is_cpu() ? cpu_name() : device.str();
}

std::int64_t DeviceOps::cache_bytes(c10::Device /*device*/) {
  const std::int64_t stated =
      std::max(::sysconf(_SC_LEVEL3_CACHE_SIZE), ::sysconf(_SC_LEVEL2_CACHE_SIZE));
  return stated > 0 ? stated : std::int64_t{64} << 20;
}

std::function<void()> DeviceOps::cache_flusher(c10::Device device) {
  const c10::InferenceMode ordinary(false);
  const at::Tensor buffer =
      at::zeros({2 * cache_bytes(device) / 4}, at::TensorOptions(device).dtype(at::kInt));
  // Reading and writing, since a plain fill may go round the cache.
  return [buffer] { buffer.add_(1); };
}

at::Generator DeviceOps::make_generator(c10::Device /*device*/) {
  return at::detail::createCPUGenerator();
}

void DeviceOps::spin_host(Seconds duration) {
  for (const Seconds end = now() + duration; now() < end;) {
  }
}

at::Tensor DeviceOps::upload(const at::Tensor& host, c10::Device device) { return host.to(device); }

GraphCapturer DeviceOps::capturer(c10::Device device,
                                  const std::vector<at::Generator>& /*generators*/) {
  throw Unsupported(fmt::format("the device {} has no graphs", device.str()));
}

DeviceOps& ops_for(c10::Device device) {
  return *ops_table().at(static_cast<std::size_t>(device.type()));
}

void set_device_ops(c10::DeviceType type, DeviceOps& ops) {
  ops_table().at(static_cast<std::size_t>(type)) = &ops;
}

c10::Device resolve_device(c10::Device device) {
  if (device.is_cpu()) {
    return c10::kCPU;
  }
  std::string absence = device.is_cuda() ? cuda_absence() : "";
  if (absence.empty() && (device.is_meta() || !c10::impl::hasDeviceGuardImpl(device.type()))) {
    absence = "this libtorch cannot run on it";
  }
  if (absence.empty()) {
    const c10::impl::VirtualGuardImpl impl(device.type());
    if (impl.deviceCount() > 0 && device.index() < impl.deviceCount()) {
      return device.has_index() ? device : impl.getDevice();
    }
    absence = fmt::format("this machine has {} of that kind", static_cast<int>(impl.deviceCount()));
  }
  throw InputError(fmt::format("the device {} is not available: {}", device.str(), absence));
}

c10::Stream current_stream(c10::Device device) {
  return device.is_cpu() ? c10::Stream(c10::Stream::DEFAULT, device)
                         : c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace torchlap::detail
