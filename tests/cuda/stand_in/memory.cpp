// Allocations and copies. A device pointer addresses pages that cannot be read, so host code that
// follows one crashes, as it would with a GPU.
#include <c10/cuda/CUDACachingAllocator.h>
#include <sys/mman.h>

#include <cstdlib>
#include <utility>

#include "capture.hpp"
#include "contents.hpp"
#include "device.hpp"
#include "runtime.hpp"

namespace stand_in {
namespace {

/// Sizes, by address.
using Blocks = std::map<const char*, std::size_t>;

struct Memory {
  Blocks device;
  Blocks pinned;
  std::size_t used = 0;
  Contents contents;
  bool follows_allocator = false;
};

Memory& memory() { return lasting<Memory>(); }

bool holds(const Blocks& blocks, const void* address, std::size_t size = 1) {
  const auto* first = static_cast<const char*>(address);
  const auto after = blocks.upper_bound(first);
  return after != blocks.begin() &&
         first + size <= std::prev(after)->first + std::prev(after)->second;
}

/// Kernels write nothing, so a block that libtorch hands out again would show its last owner's
/// bytes as their result.
void clear_reused_blocks() {
  namespace allocator = c10::cuda::CUDACachingAllocator;
  if (!allocator::get()->initialized() || std::exchange(memory().follows_allocator, true)) {
    return;
  }
  allocator::attachAllocatorTraceTracker([](const auto& entry) {
    if (entry.action_ == entry.ALLOC) {
      const auto held = lock();
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      const auto* address = reinterpret_cast<const char*>(entry.addr_);
      submit_unseen(static_cast<cudaStream_t>(entry.stream_),
                    [address, size = entry.size_] { memory().contents.clear(address, size); });
    }
  });
}

Work transfer(std::size_t size, double bytes_per_second, std::function<void()> effect) {
  return {.seconds = kKernelGap + static_cast<double>(size) / bytes_per_second,
          .effects = {std::move(effect)}};
}

constexpr double kBusRate = 50e9;
constexpr double kMemoryRate = 3e12;

cudaError_t upload(char* to, const char* from, std::size_t size, cudaStream_t stream) {
  if (holds(memory().pinned, from)) {
    return submit(stream,
                  transfer(size, kBusRate, [=] { memory().contents.write(to, from, size); }),
                  &counts().uploads);
  }
  // Pageable memory is staged before the call returns.
  ++counts().pageable_uploads;
  const std::string staged(from, std::min(size, Contents::kMaxWrite));
  return submit(stream,
                transfer(size, kBusRate, [=] { memory().contents.write(to, staged.data(), size); }),
                &counts().uploads);
}

cudaError_t download(char* to, const char* from, std::size_t size, cudaStream_t stream) {
  const cudaError_t error =
      submit(stream, transfer(size, kBusRate, [=] { memory().contents.read(from, to, size); }),
             &counts().downloads);
  // Into pageable memory, the call returns only when the copy is done.
  return error != cudaSuccess || holds(memory().pinned, to) ? error : cudaStreamSynchronize(stream);
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto held = lock();
  give(free, kTotalMemory - memory().used);
  return give(total, kTotalMemory);
}

cudaError_t cudaMalloc(void** address, size_t size) {
  const auto held = lock();
  if (const cudaError_t error = allow_unsafe_call(); error != cudaSuccess) {
    return error;
  }
  if (size == 0) {
    return give(address, nullptr);
  }
  void* pages =
      size > kTotalMemory - memory().used
          ? MAP_FAILED
          : ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) {
    return fail(cudaErrorMemoryAllocation);
  }
  memory().device[static_cast<char*>(pages)] = size;
  memory().used += size;
  clear_reused_blocks();
  return give(address, pages);
}

cudaError_t cudaFree(void* address) {
  const auto held = lock();
  if (const cudaError_t error = allow_unsafe_call(); error != cudaSuccess || address == nullptr) {
    return error;
  }
  const auto block = memory().device.extract(static_cast<char*>(address));
  if (!block) {
    return fail(cudaErrorInvalidValue);
  }
  ++counts().waits;
  wait_until(is_idle);
  memory().contents.clear(block.key(), block.mapped());
  memory().used -= block.mapped();
  ::munmap(address, block.mapped());
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned /*flags*/) {
  const auto held = lock();
  if (const cudaError_t error = allow_unsafe_call(); error != cudaSuccess) {
    return error;
  }
  if (::posix_memalign(address, 4096, size) != 0) {
    return fail(cudaErrorMemoryAllocation);
  }
  memory().pinned[static_cast<char*>(*address)] = size;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  const auto held = lock();
  if (const cudaError_t error = allow_unsafe_call(); error != cudaSuccess) {
    return error;
  }
  ++counts().waits;
  wait_until(is_idle);
  memory().pinned.erase(static_cast<char*>(address));
  std::free(address);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const auto held = lock();
  *attributes = {};
  if (holds(memory().device, address)) {
    attributes->type = cudaMemoryTypeDevice;
    attributes->devicePointer = const_cast<void*>(address);
  } else if (holds(memory().pinned, address)) {
    attributes->type = cudaMemoryTypeHost;
    attributes->hostPointer = attributes->devicePointer = const_cast<void*>(address);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t size,
                            cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  const auto held = lock();
  if (size == 0) {
    return cudaSuccess;
  }
  auto* to = static_cast<char*>(destination);
  const auto* from = static_cast<const char*>(source);
  const Blocks& device = memory().device;
  if (holds(device, to) != holds(device, to, size) ||
      holds(device, from) != holds(device, from, size)) {
    return fail(cudaErrorInvalidValue);
  }
  if (holds(device, to) && holds(device, from)) {
    return submit(stream,
                  transfer(size, kMemoryRate, [=] { memory().contents.copy(to, from, size); }),
                  &counts().device_copies);
  }
  if (holds(device, to)) {
    return upload(to, from, size, stream);
  }
  return holds(device, from) ? download(to, from, size, stream) : fail(cudaErrorNotSupported);
}

cudaError_t cudaMemcpy(void* destination, const void* source, size_t size, cudaMemcpyKind kind) {
  const cudaError_t error = cudaMemcpyAsync(destination, source, size, kind, nullptr);
  return error != cudaSuccess ? error : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void* destination, int value, size_t size, cudaStream_t stream) {
  const auto held = lock();
  if (size == 0) {
    return cudaSuccess;
  }
  if (!holds(memory().device, destination, size)) {
    return fail(cudaErrorInvalidValue);
  }
  const auto fill = [=] {
    const auto* first = static_cast<const char*>(destination);
    memory().contents.clear(first, size);
    if (value != 0 && size <= Contents::kMaxWrite) {
      memory().contents.write(first, std::string(size, static_cast<char>(value)).data(), size);
    }
  };
  return submit(stream, transfer(size, kMemoryRate, fill), &counts().launches);
}

cudaError_t cudaMemset(void* destination, int value, size_t size) {
  return cudaMemsetAsync(destination, value, size, nullptr);
}
}
// NOLINTEND(readability-identifier-naming)
