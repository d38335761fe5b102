#include "timing/cuda/kernels.hpp"

namespace torchlap::detail {
namespace {

__device__ std::uint64_t global_ns() {
  std::uint64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void hold_kernel(HoldFlags* flags, std::uint32_t ticket, std::uint64_t limit_ns) {
  const std::uint64_t start = global_ns();
  // The signed difference stays right when tickets wrap round.
  while (static_cast<std::int32_t>(flags->released - ticket) < 0) {
    if (global_ns() - start > limit_ns) {
      flags->timed_out = ticket;
      __threadfence_system();
      return;
    }
  }
}

__global__ void spin_kernel(std::uint64_t duration_ns) {
  const std::uint64_t start = global_ns();
  while (global_ns() - start < duration_ns) {
  }
}

}  // namespace

cudaError_t launch_hold(cudaStream_t stream, HoldFlags* flags, std::uint32_t ticket,
                        std::uint64_t limit_ns) {
  hold_kernel<<<1, 1, 0, stream>>>(flags, ticket, limit_ns);
  return cudaGetLastError();
}

cudaError_t launch_spin(cudaStream_t stream, std::uint64_t duration_ns) {
  spin_kernel<<<1, 1, 0, stream>>>(duration_ns);
  return cudaGetLastError();
}

}  // namespace torchlap::detail
