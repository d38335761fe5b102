// Kernels, as nvcc's generated code and the driver launch them. Only torchlap's own two do
// anything.
#include <cuda.h>

#include <climits>
#include <cstdint>
#include <string>
#include <unordered_map>

#include "device.hpp"
#include "runtime.hpp"
#include "streams.hpp"
#include "timing/cuda/kernels.hpp"

namespace stand_in {
namespace {

struct Kernel {
  /// Known only for one that the driver loaded.
  std::string name;
  std::size_t max_shared = kSharedMemory;
};

struct Kernels : std::unordered_map<const void*, Kernel> {};

struct Configuration {
  dim3 grid;
  dim3 block;
  std::size_t shared = 0;
  cudaStream_t stream = nullptr;

  double blocks() const { return static_cast<double>(grid.x) * grid.y * grid.z; }
  bool is_valid() const {
    const std::size_t threads = std::size_t{block.x} * block.y * block.z;
    return blocks() > 0 && grid.x <= INT_MAX && grid.y <= kMaxGridSide && grid.z <= kMaxGridSide &&
           threads > 0 && threads <= kMaxBlockThreads && block.z <= kMaxBlockDepth;
  }
};

/// Between <<<...>>> and the launch. They nest if an argument itself launches.
thread_local std::vector<Configuration> pushed;

template <class T>
T argument(void** arguments, int index) {
  return *static_cast<T*>(arguments[index]);
}

double in_seconds(std::uint64_t nanoseconds) { return 1e-9 * static_cast<double>(nanoseconds); }

Work work_of(const Kernel& kernel, const Configuration& configuration, void** arguments) {
  if (kernel.name == "torchlap_spin") {
    return {.seconds = kKernelGap + in_seconds(argument<std::uint64_t>(arguments, 0))};
  }
  if (kernel.name == "torchlap_hold") {
    auto* flags = argument<torchlap::detail::HoldFlags*>(arguments, 0);
    const auto ticket = argument<std::uint32_t>(arguments, 1);
    return {
        .seconds = in_seconds(argument<std::uint64_t>(arguments, 2)),
        .effects = {[=] { flags->timed_out = ticket; }},
        .is_released = [=] { return static_cast<std::int32_t>(flags->released - ticket) >= 0; }};
  }
  // A small kernel is shorter than its launch, and a large one is longer.
  return {.seconds = kKernelGap + 1e-6 + 1e-10 * configuration.blocks()};
}

cudaError_t launch(const void* function, const Configuration& configuration, void** arguments) {
  const auto held = lock();
  const Kernel& kernel = lasting<Kernels>()[function];
  if (!configuration.is_valid()) {
    return fail(cudaErrorInvalidConfiguration);
  }
  if (configuration.shared > kernel.max_shared) {
    return fail(cudaErrorInvalidValue);
  }
  return submit(configuration.stream, work_of(kernel, configuration, arguments),
                &counts().launches);
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)
extern "C" {

void** __cudaRegisterFatBinary(void* /*binary*/) { return &lasting<void*>(); }

STAND_IN_SUCCEEDS(__cudaRegisterFunction)
STAND_IN_SUCCEEDS(__cudaRegisterFatBinaryEnd)
STAND_IN_SUCCEEDS(__cudaUnregisterFatBinary)
STAND_IN_SUCCEEDS(__cudaRegisterVar)

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  pushed.push_back({grid, block, shared, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                       cudaStream_t* stream) {
  const Configuration last = pushed.back();
  pushed.pop_back();
  give(grid, last.grid);
  give(block, last.block);
  give(shared, last.shared);
  return give(stream, last.stream);
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  return give(kernel, function);
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t stream) {
  return launch(function, {grid, block, shared, stream}, arguments);
}

cudaError_t __cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(function, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  return cudaLaunchKernel(function, config->gridDim, config->blockDim, arguments,
                          config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  const auto held = lock();
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) {
    return cudaSuccess;
  }
  return value > kMaxSharedMemory ? fail(cudaErrorInvalidValue)
                                  : give(&lasting<Kernels>()[function].max_shared, value);
}

// CUB picks its tuning by the first version, and the memory-efficient kernel checks the second.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*function*/) {
  *attributes = {};
  attributes->ptxVersion = attributes->binaryVersion = 90;
  attributes->maxThreadsPerBlock = kMaxBlockThreads;
  attributes->numRegs = 32;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, const void* /*function*/, int /*threads*/, size_t /*shared*/, unsigned /*flags*/) {
  return give(blocks, 2);
}

// The driver's part: for torchlap's PTX, Triton, and the operators that libtorch compiles as it
// runs.

STAND_IN_ENTRY(cuModuleLoadData, void** module) { return give(module, &lasting<Kernels>()); }
STAND_IN_ENTRY(cuModuleLoad, void** module) { return give(module, &lasting<Kernels>()); }
STAND_IN_ENTRY(cuModuleGetFunction, void** function, void* /*module*/, const char* name) {
  const auto held = lock();
  void* const handle = new char;
  lasting<Kernels>()[handle].name = name;
  return give(function, handle);
}
STAND_IN_ENTRY(cuLaunchKernel, void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
               unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
               cudaStream_t stream, void** arguments) {
  return cudaLaunchKernel(function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z},
                          arguments, shared, stream);
}
STAND_IN_ENTRY(cuLaunchKernelEx, const CUlaunchConfig* config, void* function, void** arguments) {
  return stand_in_cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                                 config->blockDimX, config->blockDimY, config->blockDimZ,
                                 config->sharedMemBytes, config->hStream, arguments);
}
STAND_IN_ENTRY(cuFuncGetAttribute, int* value, CUfunction_attribute attribute) {
  return give(value, attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? kMaxBlockThreads : 0);
}
// The driver numbers the attributes of functions as the runtime does.
STAND_IN_ENTRY(cuFuncSetAttribute, void* function, cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute(function, attribute, value);
}
STAND_IN_SUCCEEDS(cuFuncSetCacheConfig)
STAND_IN_SUCCEEDS(cuModuleUnload)
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
