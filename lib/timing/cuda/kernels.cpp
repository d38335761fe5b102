// The kernels are PTX, which the driver compiles for the GPU at hand, so no build needs nvcc.
#include "timing/cuda/kernels.hpp"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <cuda.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <cstddef>
#include <map>
#include <mutex>

#include "torchlap/core/error.hpp"

#define TORCHLAP_DRIVER(function, ...) call_driver<decltype(function)>(#function, __VA_ARGS__)

namespace torchlap::detail {
namespace {

static_assert(offsetof(HoldFlags, released) == 0 && offsetof(HoldFlags, timed_out) == 4);

constexpr const char* kPtx = R"ptx(
.version 7.0
.target sm_50
.address_size 64

.visible .entry torchlap_hold(.param .u64 p_flags, .param .u32 p_ticket, .param .u64 p_limit_ns) {
  .reg .pred done;
  .reg .b32 thread, ticket, ahead;
  .reg .b64 flags, limit, start, waited;
  // A block's first warp polls, which is one read of the host's memory. The others only take room.
  mov.u32 thread, %tid.x;
  setp.ge.u32 done, thread, 32;
  @done bra END;
  ld.param.u64 flags, [p_flags];
  ld.param.u32 ticket, [p_ticket];
  ld.param.u64 limit, [p_limit_ns];
  cvta.to.global.u64 flags, flags;
  mov.u64 start, %globaltimer;
POLL:
  // The signed difference stays right when tickets wrap round.
  ld.volatile.global.u32 ahead, [flags];
  sub.s32 ahead, ahead, ticket;
  setp.ge.s32 done, ahead, 0;
  @done bra END;
  mov.u64 waited, %globaltimer;
  sub.u64 waited, waited, start;
  setp.gt.u64 done, waited, limit;
  @!done bra POLL;
  st.volatile.global.u32 [flags+4], ticket;
  membar.sys;
END:
  bar.sync 0;
  ret;
}

.visible .entry torchlap_spin(.param .u64 p_duration_ns) {
  .reg .pred done;
  .reg .b64 duration, start, waited;
  ld.param.u64 duration, [p_duration_ns];
  mov.u64 start, %globaltimer;
POLL:
  mov.u64 waited, %globaltimer;
  sub.u64 waited, waited, start;
  setp.ge.u64 done, waited, duration;
  @!done bra POLL;
  ret;
}
)ptx";

/// The driver is loaded at run time, since a machine with no GPU has none.
template <class Function>
Function* driver_function(const char* name) {
  static void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = driver == nullptr ? nullptr : ::dlsym(driver, name);
  if (function == nullptr) {
    throw Error(fmt::format("the CUDA driver, libcuda.so.1, is missing or has no {}", name));
  }
  return reinterpret_cast<Function*>(function);
}

template <class Function, class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  if (const CUresult error = driver_function<Function>(name)(arguments...); error != CUDA_SUCCESS) {
    const char* text = nullptr;
    driver_function<decltype(cuGetErrorString)>("cuGetErrorString")(error, &text);
    throw Error(fmt::format("{} failed with CUDA error {}: {}", name, static_cast<int>(error),
                            text == nullptr ? "unknown" : text));
  }
}

struct TimingKernels {
  CUfunction hold = nullptr;
  CUfunction spin = nullptr;
  /// How many threads the device can run at once.
  unsigned threads = 0;
};

/// Every multiprocessor's limit of threads is a multiple of it.
constexpr unsigned kHoldBlockThreads = 512;

/// Both are loaded at once, since loading may wait for the device, and a hold would then time out.
TimingKernels load_timing_kernels(c10::DeviceIndex device) {
  // Loading allocates, which only this mode allows while a graph is being recorded.
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
  CUmodule module = nullptr;
  TimingKernels kernels;
  TORCHLAP_DRIVER(cuModuleLoadData, &module, kPtx);
  TORCHLAP_DRIVER(cuModuleGetFunction, &kernels.hold, module, "torchlap_hold");
  TORCHLAP_DRIVER(cuModuleGetFunction, &kernels.spin, module, "torchlap_spin");
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
  kernels.threads = properties.multiProcessorCount * properties.maxThreadsPerMultiProcessor;
  return kernels;
}

const TimingKernels& kernels_of_current_device() {
  const c10::DeviceIndex device = c10::cuda::current_device();
  // The driver needs a current context, which a new thread lacks until the runtime gives it one.
  C10_CUDA_CHECK(cudaSetDevice(device));
  static std::mutex mutex;
  static std::map<c10::DeviceIndex, TimingKernels> loaded;
  const std::scoped_lock lock(mutex);
  if (!loaded.contains(device)) {
    loaded[device] = load_timing_kernels(device);
  }
  return loaded[device];
}

template <class... Arguments>
void launch_kernel(CUfunction kernel, unsigned blocks, unsigned threads, cudaStream_t stream,
                   Arguments... arguments) {
  std::array addresses{static_cast<void*>(&arguments)...};
  TORCHLAP_DRIVER(cuLaunchKernel, kernel, blocks, 1U, 1U, threads, 1U, 1U, /*shared bytes*/ 0U,
                  stream, addresses.data(), nullptr);
}

}  // namespace

void launch_hold(cudaStream_t stream, HoldFlags* flags, std::uint32_t ticket,
                 std::uint64_t limit_ns) {
  const TimingKernels& kernels = kernels_of_current_device();
  launch_kernel(kernels.hold, kernels.threads / kHoldBlockThreads, kHoldBlockThreads, stream, flags,
                ticket, limit_ns);
}

void launch_spin(cudaStream_t stream, std::uint64_t duration_ns) {
  launch_kernel(kernels_of_current_device().spin, 1, 1, stream, duration_ns);
}

}  // namespace torchlap::detail
