#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "attention/shapes.hpp"

namespace torchlap::attention::detail {

/// Holds a stated `align=` to what a kernel does. Most models make no call on which the two
/// alignments differ, so no check of real calls would show a wrong one.
class AlignmentTest {
 public:
  /// Makes one small causal call for each kind of problem. Throws Error if the kernel, which is
  /// told that `stated` holds, gives the other alignment's result.
  void require(const Kernel& kernel, Causal stated, const Problem& like);

 private:
  std::mutex mutex_;
  /// By layout, stated alignment, device, dtype and head size.
  std::map<std::tuple<Layout, Causal, at::DeviceType, at::ScalarType, std::int64_t>, bool> wrong_;
};

}  // namespace torchlap::attention::detail
