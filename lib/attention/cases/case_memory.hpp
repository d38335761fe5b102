#pragma once

#include "attention/cases/case.hpp"
#include "attention/reference.hpp"

namespace torchlap::attention::detail {

/// The elements that the inputs of a `far` view are spread over.
inline constexpr double kFarElements = 1.1 * 0x1p32;

/// Lays a case's tensors out as its views say, each in memory that otherwise holds NaN.
class CaseMemory {
 public:
  /// Inputs that can be written to: one that is to be expanded has a size of 1 there. Only a paged
  /// problem has `blocks`.
  Inputs allocate_inputs(const Problem& problem, View view, std::int64_t blocks);
  /// A copy of a contiguous mask.
  at::Tensor place_mask(const at::Tensor& mask, MaskView view, at::Device device);

  /// All of the memory, with what is around the tensors.
  const std::vector<at::Tensor>& buffers() const { return buffers_; }

 private:
  at::Tensor guarded(const at::DimVector& sizes, std::int64_t shift = 0);
  at::Tensor corner(const at::DimVector& sizes, const at::DimVector& whole);
  at::Tensor allocate(at::DimVector sizes, View view);
  Inputs allocate_fused(const Problem& problem, View view, std::int64_t blocks);

  at::TensorOptions options_;
  std::vector<at::Tensor> buffers_;
};

}  // namespace torchlap::attention::detail
