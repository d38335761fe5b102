#include <ATen/ATen.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <fmt/format.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>

#include "timing/cuda/graphs.hpp"
#include "timing/cuda/kernels.hpp"
#include "timing/cuda/nvml_monitor.hpp"
#include "timing/device_ops.hpp"

namespace torchlap::detail {
namespace {

std::uint64_t nanoseconds_in(Seconds duration) {
  return static_cast<std::uint64_t>(duration.count() * 1e9);
}

cudaDeviceProp properties_of(c10::Device device) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device.index()));
  return properties;
}

class CudaHold : public StreamHold {
 public:
  CudaHold(c10::Stream stream, Seconds limit) {
    // One set a thread, never freed: freeing pinned memory waits for the device.
    thread_local HoldFlags* const flags = make_flags();
    flags_ = flags;
    ticket_ = flags->released + 1;
    const c10::cuda::CUDAGuard guard(stream.device());
    launch_hold(c10::cuda::CUDAStream(stream), flags, ticket_, nanoseconds_in(limit));
  }
  ~CudaHold() override { flags_->released = ticket_; }

  void release() override { flags_->released = ticket_; }
  bool timed_out() const override { return flags_->timed_out == ticket_; }

 private:
  static HoldFlags* make_flags() {
    void* memory = nullptr;
    C10_CUDA_CHECK(
        cudaHostAlloc(&memory, sizeof(HoldFlags), cudaHostAllocMapped | cudaHostAllocPortable));
    return new (memory) HoldFlags{0, 0};
  }

  HoldFlags* flags_;
  std::uint32_t ticket_;
};

class CudaOps : public DeviceOps {
 public:
  std::string name(c10::Device device) override { return properties_of(device).name; }

  Params versions() override {
    int runtime = 0;
    int driver = 0;
    C10_CUDA_CHECK(cudaRuntimeGetVersion(&runtime));
    C10_CUDA_CHECK(cudaDriverGetVersion(&driver));
    const auto dotted = [](int version) {
      return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
    };
    const auto& hooks = at::detail::getCUDAHooks();
    return {{"cuda", dotted(runtime)},
            {"cuda_driver", dotted(driver)},
            {"cudnn", std::int64_t{hooks.hasCuDNN() ? hooks.versionCuDNN() : 0}}};
  }

  std::int64_t available_memory(c10::Device device) override {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    const c10::cuda::CUDAGuard guard(device);
    std::size_t free = 0;
    std::size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(device.index());
    return static_cast<std::int64_t>(free) + stats.reserved_bytes[0].current -
           stats.allocated_bytes[0].current;
  }

  std::int64_t cache_bytes(c10::Device device) override {
    return properties_of(device).l2CacheSize;
  }

  at::Generator make_generator(c10::Device device) override {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    return at::cuda::detail::createCUDAGenerator(device.index());
  }

  at::Tensor upload(const at::Tensor& host, c10::Device device) override {
    if (std::optional<at::Tensor> uploaded = upload_outside_capture(host, device)) {
      return std::move(*uploaded);
    }
    // A copy from pageable memory may wait for the stream.
    return at::empty_like(host, host.options().pinned_memory(true))
        .copy_(host)
        .to(device, /*non_blocking=*/true);
  }

  void spin(c10::Stream stream, Seconds duration) override {
    const c10::cuda::CUDAGuard guard(stream.device());
    launch_spin(c10::cuda::CUDAStream(stream), nanoseconds_in(duration));
  }

  std::unique_ptr<StreamHold> hold(c10::Stream stream, Seconds limit) override {
    return std::make_unique<CudaHold>(stream, limit);
  }

  bool supports_graphs() override { return true; }
  GraphCapturer capturer(c10::Device device,
                         const std::vector<at::Generator>& generators) override {
    return cuda_capturer(device, generators);
  }

  bool is_capturing() override {
    return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
  }

  bool holds_graphs(c10::Device device) override {
    namespace allocator = c10::cuda::CUDACachingAllocator;
    if (allocator::name() != "native") {  // no other allocator lists its memory
      return false;
    }
    // What a graph allocates lies in a private pool. The pool's memory can outlast its graphs, as
    // cuBLAS keeps its workspace there, so only a pool that is still in use counts.
    return std::ranges::any_of(allocator::snapshot().segments, [&](const auto& segment) {
      const c10::MempoolId_t pool = segment.owner_private_pool_id;
      return segment.device == device.index() && pool != c10::MempoolId_t{0, 0} &&
             allocator::getPoolUseCount(device.index(), pool) > 0;
    });
  }

  std::unique_ptr<DeviceMonitor> monitor(c10::Device device) override {
    // NVML numbers devices in its own way, and ignores CUDA_VISIBLE_DEVICES.
    const cudaDeviceProp p = properties_of(device);
    return nvml_monitor(
        fmt::format("{:08x}:{:02x}:{:02x}.0", p.pciDomainID, p.pciBusID, p.pciDeviceID));
  }

  void push_range(const std::string& name) override { nvtxRangePushA(name.c_str()); }
  void pop_range() override { nvtxRangePop(); }
};

}  // namespace

DeviceOps* cuda_ops() {
  static CudaOps ops;
  return &ops;
}

std::string cuda_absence() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess) {
    return count > 0 ? "" : "there is no GPU";
  }
  cudaGetLastError();
  return fmt::format("no GPU was found ({})", cudaGetErrorString(error));
}

}  // namespace torchlap::detail
