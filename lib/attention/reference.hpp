#pragma once

#include "attention/naive.hpp"
#include "tensors/dtypes.hpp"

namespace torchlap::attention::detail {

using torchlap::detail::epsilon_of;

/// What a query must give when a bool or -inf mask leaves it no key. Conformance asks for zeros. In
/// a model such a row is padding, and right kernels, cuDNN's among them, give any finite value.
enum class EmptyRows : std::uint8_t { zero, finite };

/// Bool, broadcast to the output, or undefined: the rows that need only be finite. Padding always
/// is, and so are rows that a finite mask hides wholly.
at::Tensor ignored_rows(const Problem& problem, EmptyRows empty_rows);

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
Expected expect(const Problem& problem, const Inputs& inputs, EmptyRows empty_rows);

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
