#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "attention/choice.hpp"

namespace torchlap::detail {

/// The shapes of the attention calls that reach cuDNN. It builds a plan for each, which warm
/// samples never pay for.
class CudnnShapes {
 public:
  /// Runs the call. Any thread may.
  at::Tensor run(const attention::detail::Call& call, const attention::Kernel& kernel);
  /// If there were many.
  std::optional<std::string> warning() const;

 private:
  mutable std::mutex mutex_;
  std::set<std::array<std::int64_t, 3>> shapes_;
};

}  // namespace torchlap::detail
