#pragma once

#include "attention/naive.hpp"
#include "checks/tolerance.hpp"
#include "tensors/dtypes.hpp"

namespace torchlap::attention::detail {

using torchlap::detail::epsilon_of;
using torchlap::detail::expect;
using torchlap::detail::Expected;
using torchlap::detail::identical;
using torchlap::detail::mismatch;
using torchlap::detail::OutputForm;
using torchlap::detail::relative_error;
using torchlap::detail::Sums;

/// What a query must give when a bool or -inf mask leaves it no key. Conformance asks for zeros. In
/// a model such a row is padding, and right kernels, cuDNN's among them, give any finite value.
enum class EmptyRows : std::uint8_t { zero, finite };

/// Bool, broadcast to the output, or undefined: the rows that need only be finite. Padding always
/// is, and so are rows that a finite mask hides wholly.
at::Tensor ignored_rows(const Problem& problem, EmptyRows empty_rows);

/// The rule of tolerance, on an attention call.
Expected expect(const Problem& problem, const Inputs& inputs, EmptyRows empty_rows, Sums sums = {});

OutputForm form_of_output(const Problem& problem);

/// The first fault in the output's form, or else in its values.
std::optional<std::string> mismatch(const Problem& problem, const at::Tensor& output,
                                    const Expected& expected);

/// "matches attention without the mask", if a wrong output is that of a known mistake.
std::optional<std::string> likely_cause(const Problem& problem, const Inputs& inputs,
                                        const at::Tensor& output);
/// The same for a lossy kernel, whose output matches nothing closely: the mistake that is several
/// times nearer to it than the right answer is.
std::optional<std::string> nearer_mistake(const Problem& problem, const Inputs& inputs,
                                          const at::Tensor& output, const Expected& right);

}  // namespace torchlap::attention::detail
