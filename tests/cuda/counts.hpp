#pragma once

#include <dlfcn.h>

#include <functional>

#include "cuda/stand_in/stand_in.hpp"
#include "support/catch.hpp"

namespace torchlap::testing {

/// Applies `combine` to each count of the two.
template <class Combine>
CudaStandInCounts combined(CudaStandInCounts a, const CudaStandInCounts& b,
                           const Combine& combine) {
  using Counts = CudaStandInCounts;
  for (const auto count : {&Counts::launches, &Counts::replays, &Counts::waits, &Counts::uploads,
                           &Counts::pageable_uploads, &Counts::downloads, &Counts::device_copies}) {
    a.*count = combine(a.*count, b.*count);
  }
  return a;
}

inline CudaStandInCounts counts_of(const std::function<void()>& work) {
  const auto read = reinterpret_cast<decltype(&cuda_stand_in_counts)>(
      ::dlsym(RTLD_DEFAULT, "cuda_stand_in_counts"));
  if (read == nullptr) {
    throw std::runtime_error("this test needs libcuda_stand_in.so in LD_PRELOAD");
  }
  const CudaStandInCounts before = read();
  work();
  return combined(read(), before, std::minus());
}

}  // namespace torchlap::testing
