// The device's description, and errors. The names of errors stay the real library's.
#include "device.hpp"

#include <algorithm>
#include <climits>
#include <string_view>
#include <utility>

#include "runtime.hpp"

namespace stand_in {
namespace {

/// Every report shows it.
constexpr std::string_view kDeviceName = "CUDA stand-in: no GPU, and the times mean nothing";

thread_local cudaError_t last_error = cudaSuccess;

cudaDeviceProp properties() {
  cudaDeviceProp p{};
  std::ranges::copy(kDeviceName, p.name);
  p.major = 9;
  p.totalGlobalMem = kTotalMemory;
  p.multiProcessorCount = 132;
  p.l2CacheSize = 50 << 20;
  p.sharedMemPerBlock = kSharedMemory;
  p.sharedMemPerBlockOptin = kMaxSharedMemory;
  p.sharedMemPerMultiprocessor = kMaxSharedMemory + 1024;
  p.warpSize = p.maxBlocksPerMultiProcessor = 32;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = kMaxBlockThreads;
  p.maxThreadsDim[2] = kMaxBlockDepth;
  p.maxGridSize[0] = INT_MAX;
  p.maxGridSize[1] = p.maxGridSize[2] = kMaxGridSide;
  p.unifiedAddressing = p.canMapHostMemory = 1;
  return p;
}

}  // namespace

cudaError_t fail(cudaError_t error) { return last_error = error; }

}  // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

CudaStandInCounts cuda_stand_in_counts() {
  const auto held = lock();
  return counts();
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }
cudaError_t cudaGetDevice(int* device) { return give(device, 0); }
cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : fail(cudaErrorInvalidDevice);
}
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* out, int /*device*/) {
  return give(out, properties());
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  give(least, 0);
  return give(greatest, -5);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  const cudaDeviceProp p = properties();
  const std::initializer_list<std::pair<cudaDeviceAttr, std::size_t>> known{
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrComputeCapabilityMinor, p.minor},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrWarpSize, p.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, p.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, p.maxGridSize[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, p.sharedMemPerMultiprocessor},
      {cudaDevAttrMaxRegistersPerBlock, p.regsPerBlock},
      {cudaDevAttrL2CacheSize, p.l2CacheSize},
      {cudaDevAttrClockRate, 1'980'000},
      {cudaDevAttrMemoryClockRate, 2'619'000},
      {cudaDevAttrGlobalMemoryBusWidth, 5120}};
  const auto* found =
      std::ranges::find_if(known, [&](const auto& entry) { return entry.first == attribute; });
  // Most of the others name a feature, which this device then lacks.
  return give(value, found == known.end() ? 0 : found->second);
}

// The driver. This library's soname is its own, so libtorch's dlopen finds these too.

STAND_IN_ENTRY(cuCtxGetCurrent, void** context) { return give(context, &counts()); }
STAND_IN_ENTRY(cuDevicePrimaryCtxGetState, int /*device*/, unsigned* flags, int* active) {
  give(flags, 0);
  return give(active, 1);
}
STAND_IN_ENTRY(cuDeviceGet, int* device, int index) { return give(device, index); }
// The driver numbers the attributes of devices as the runtime does.
STAND_IN_ENTRY(cuDeviceGetAttribute, int* value, cudaDeviceAttr attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}
// Triton asks only for the address on the device.
STAND_IN_ENTRY(cuPointerGetAttribute, void** value, int /*attribute*/, void* address) {
  cudaPointerAttributes attributes{};
  cudaPointerGetAttributes(&attributes, address);
  return attributes.devicePointer == nullptr ? cudaErrorInvalidValue : give(value, address);
}
// Triton imports these, and does not call them where there is a context.
STAND_IN_SUCCEEDS(cuCtxSetCurrent)
STAND_IN_SUCCEEDS(cuCtxGetLimit)
STAND_IN_SUCCEEDS(cuCtxSetLimit)
STAND_IN_SUCCEEDS(cuDevicePrimaryCtxRetain)
STAND_IN_ENTRY(cuGetErrorString, int /*error*/, const char** text) {
  return give(text, "refused by the CUDA stand-in");
}
}
// NOLINTEND(readability-identifier-naming)
