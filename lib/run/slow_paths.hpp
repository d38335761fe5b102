#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "attention/choice.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap::detail {

/// Finds the attention calls that cost a user more, or a kernel more, than the samples suggest.
class SlowPaths {
 public:
  /// Runs the call. Any thread may.
  at::Tensor run(const attention::detail::Call& call);
  std::vector<Warning> warnings() const;

 private:
  mutable std::mutex mutex_;
  /// cuDNN builds a plan for each, which warm samples never pay for.
  std::set<std::array<std::int64_t, 3>> cudnn_shapes_;
  std::atomic<bool> causality_as_mask_ = false;
};

}  // namespace torchlap::detail
