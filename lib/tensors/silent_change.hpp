#pragma once

#include <ATen/core/Tensor.h>

namespace torchlap::detail {

/// Changes some of a tensor's values while it lives. The address and the version stay, so only code
/// that reads those values can tell.
class SilentChange {
 public:
  /// Sets the element at `position`.
  SilentChange(const at::Tensor& tensor, at::IntArrayRef position, double value);
  /// Negates every element.
  explicit SilentChange(const at::Tensor& tensor);
  SilentChange(const SilentChange&) = delete;
  SilentChange& operator=(const SilentChange&) = delete;
  ~SilentChange();

 private:
  at::Tensor changed_;
  at::Tensor original_;
};

}  // namespace torchlap::detail
