#pragma once

#include "attention/cases/case.hpp"
#include "attention/reference.hpp"

namespace torchlap::attention::detail {

/// The elements that the inputs of a `far` view are spread over.
inline constexpr double kFarElements = 1.1 * 0x1p32;

/// A copy that lies as the view says; `expanded` is left to the caller. The gaps hold NaN, true or
/// the index 0.
at::Tensor placed(const at::Tensor& tensor, SideView view);

/// Lays a case's tensors out as its views say, each in memory that otherwise holds NaN.
class CaseMemory {
 public:
  /// Inputs that can be written to: one that is to be expanded has a size of 1 there. Only a paged
  /// problem has `blocks`.
  Inputs allocate_inputs(const Problem& problem, const std::array<View, 3>& views,
                         std::int64_t blocks);

  /// `placed`, for a tensor that the kernel must leave alone.
  at::Tensor place(const at::Tensor& tensor, SideView view);

  /// All of the memory, with what is around the tensors.
  const std::vector<at::Tensor>& buffers() const { return buffers_; }

 private:
  at::Tensor guarded(const at::DimVector& sizes, std::int64_t shift = 0);
  at::Tensor corner(const at::DimVector& sizes, const at::DimVector& whole);
  at::Tensor allocate(at::DimVector sizes, View view);
  Inputs allocate_fused(const Problem& problem, const std::array<View, 3>& views,
                        std::int64_t blocks);

  at::TensorOptions options_;
  bool heads_first_ = false;
  std::vector<at::Tensor> buffers_;
};

}  // namespace torchlap::attention::detail
