#include "attention/reference.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "attention/masks.hpp"
#include "tensors/compare.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::attention::detail {

at::Tensor ignored_rows(const Problem& problem, EmptyRows empty_rows) {
  at::Tensor rows;
  if (problem.query_mask.defined()) {
    rows = problem.query_mask.to(problem.device).logical_not().unsqueeze(1).unsqueeze(3);
  }
  if (problem.mask.defined() &&
      (problem.mask.is_floating_point() || empty_rows == EmptyRows::finite)) {
    const at::Tensor mask = compact_mask(problem.mask).to(problem.device);
    at::Tensor hidden = reaches_any(problem, keys_left_in(mask)).logical_not();
    if (empty_rows == EmptyRows::zero) {
      hidden.logical_and_(reaches_any(problem, mask.isfinite()));
    }
    rows = rows.defined() ? rows.logical_or(hidden) : hidden;
  }
  return rows.defined() && problem.layout == Layout::bshd ? rows.transpose(1, 2) : rows;
}

Expected expect(const Problem& problem, const Inputs& inputs, EmptyRows empty_rows, Sums sums) {
  // Nothing wider could judge fp64, so it is held to what fp32 can do.
  const at::ScalarType dtype = problem.dtype == at::kDouble ? at::kFloat : problem.dtype;
  const at::Tensor exact = naive_attention(problem, inputs, at::kDouble);
  return expect(exact, naive_attention(problem, inputs, dtype, dtype), dtype,
                ignored_rows(problem, empty_rows), sums);
}

OutputForm form_of_output(const Problem& problem) {
  return {query_sizes(problem, value_dim_of(problem)), problem.dtype, problem.device};
}

std::optional<std::string> mismatch(const Problem& problem, const at::Tensor& output,
                                    const Expected& expected) {
  const auto fault = mismatch(output, form_of_output(problem));
  return fault ? fault : mismatch(output, expected);
}

}  // namespace torchlap::attention::detail
