#pragma once

#include "attention/shapes.hpp"
#include "tensors/dtypes.hpp"

namespace torchlap::attention::detail {

using torchlap::detail::epsilon_of;

struct Inputs {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

/// Attention as the textbook has it, in any layout, as fp64. Each step's result is rounded to
/// `precision`. It shares no code with the kernels or their adapters.
at::Tensor naive_attention(const Problem& problem, const Inputs& inputs, at::ScalarType precision);

/// Likewise, shaped as `Problem::log_sum_exp`.
at::Tensor naive_log_sum_exp(const Problem& problem, const Inputs& inputs,
                             at::ScalarType precision);

/// Bool, broadcast to the output, or undefined: padding, and rows that a finite mask hides wholly.
/// Kernels differ on those, and models never read them.
at::Tensor ignored_rows(const Problem& problem);

/// What an output should be.
struct Expected {
  at::Tensor exact;
  /// Bool, broadcast to the output: where any finite value will do. It may be undefined.
  at::Tensor ignored;
  double tolerance = 0;
};

/// FlashAttention's rule: twice the error of the naive result, plus two roundings of the largest
/// value.
Expected expect(const at::Tensor& exact, const at::Tensor& naive, at::ScalarType dtype,
                const at::Tensor& ignored = {});
/// The rule, on an attention call.
Expected expect(const Problem& problem, const Inputs& inputs);

/// The worst element, in words, if the output is not as expected. NaN matches only NaN.
std::optional<std::string> mismatch(const at::Tensor& output, const Expected& expected);
/// As `mismatch`, and the output must also have the problem's dtype and device.
std::optional<std::string> mismatch(const Problem& problem, const at::Tensor& output,
                                    const Expected& expected);

/// The RMS of the error over that of the exact values. Infinite if the output is not finite, or has
/// another shape.
double relative_error(const at::Tensor& output, const Expected& expected);

/// Whether the values are the same, with NaN equal to NaN.
bool identical(const at::Tensor& a, const at::Tensor& b);

/// "matches attention without the mask", if a wrong output is that of a known mistake.
std::optional<std::string> likely_cause(const Problem& problem, const Inputs& inputs,
                                        const at::Tensor& output);
/// The same for a lossy kernel, whose output matches nothing closely: the mistake that is several
/// times nearer to it than the right answer is.
std::optional<std::string> nearer_mistake(const Problem& problem, const Inputs& inputs,
                                          const at::Tensor& output, const Expected& right);

}  // namespace torchlap::attention::detail
