#pragma once

#include <cuda_runtime_api.h>

#include <mutex>

#include "stand_in.hpp"

// What every entry point of the stand-in shares.
namespace stand_in {

/// Made on first use and never destroyed: libraries call in from their constructors and
/// destructors.
template <class T>
T& lasting() {
  static auto* const value = new T();
  return *value;
}

inline CudaStandInCounts& counts() { return lasting<CudaStandInCounts>(); }

/// Held for the length of an entry point, which may call others.
inline std::unique_lock<std::recursive_mutex> lock() {
  return std::unique_lock(lasting<std::recursive_mutex>());
}

/// Makes it this thread's last error too.
cudaError_t fail(cudaError_t error);

/// Fills an output argument, if the caller wants it.
template <class T, class Value>
cudaError_t give(T* out, Value value) {
  if (out != nullptr) {
    *out = static_cast<T>(value);
  }
  return cudaSuccess;
}

}  // namespace stand_in

// Defines a function of the driver or of a library, with only the leading arguments that it reads.
// The assembler name keeps it clear of the real prototype.
#define STAND_IN_ENTRY(name, ...)                  \
  int stand_in_##name(__VA_ARGS__) __asm__(#name); \
  int stand_in_##name(__VA_ARGS__)
#define STAND_IN_SUCCEEDS(name) \
  STAND_IN_ENTRY(name) { return 0; }
