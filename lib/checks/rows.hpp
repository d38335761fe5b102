#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

// Tensors are compared row by row, so that one token or pixel row with huge values, or one that is
// wrong, is not lost among the others.
namespace torchlap::detail {

/// The values on the CPU as a contiguous fp32 or fp64 matrix. Short rows are joined, since the
/// error of a few values is mostly chance.
at::Tensor as_rows(const at::Tensor& tensor, at::ScalarType dtype);

/// 10000, once it is rounded to bf16.
inline constexpr double kLeastSentinel = 9900;

/// Whether two values are the same mark, such as the dtype's lowest for a banned token, and so say
/// nothing of the size of the others.
bool is_shared_sentinel(double a, double b);

/// For each row, the length of `ours - theirs` over that of `theirs`. A row that is far shorter
/// than most is given half their length, since its terms may have cancelled.
std::vector<double> row_errors(const at::Tensor& ours, const at::Tensor& theirs);

/// `ours`, with the values of `theirs` in the quarter of the rows that differ most.
at::Tensor without_worst_rows(const at::Tensor& ours, const at::Tensor& theirs);

/// `ours`, with the values of `theirs` at the tokens that `mask` calls padding: right kernels
/// differ there. The mask is bool [batch, tokens], and applies to tensors that begin with those
/// sizes or with their product. It may be undefined.
at::Tensor without_padding(const at::Tensor& ours, const at::Tensor& theirs,
                           const at::Tensor& mask);

}  // namespace torchlap::detail
