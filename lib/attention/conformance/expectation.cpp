#include "attention/conformance/expectation.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "attention/masks.hpp"
#include "tensors/compare.hpp"

namespace torchlap::attention::detail {
namespace {

using torchlap::detail::largest_finite;

at::Tensor sampled_rows(std::int64_t length) {
  constexpr std::int64_t kSpread = 256;
  constexpr std::int64_t kLast = 64;
  const std::int64_t tail = std::max<std::int64_t>(length - kLast, 0);
  return at::cat(
      {at::arange(0, tail, tail / kSpread + 1, at::kLong), at::arange(tail, length, at::kLong)});
}

/// Among the keys that have any weight, which lie near the best of their row.
double largest_bias(const Problem& problem) {
  constexpr double kWeightless = 32;
  const double largest = largest_finite(problem.mask, keys_left_in(problem.mask).logical_not());
  if (largest <= kWeightless) {
    return largest;
  }
  const at::Tensor best = with_reach(problem, problem.mask.to(problem.device)).amax(3, true);
  return std::min(largest, largest_finite(best, keys_left_in(best).logical_not()) + kWeightless);
}

}  // namespace

double product_slack(at::Device device, at::ScalarType dtype) {
  // Each factor is cut into a high TF32 part and a low one below 2^-10 of it. Dropping the product
  // of the low parts loses up to 2^-20, which is 8 times fp32's epsilon.
  return device.is_cuda() && dtype == at::kFloat ? 8 : 1;
}

double longest_head(const at::Tensor& heads) {
  return largest_finite(heads.detach().to(at::kDouble).nan_to_num(0, 0, 0).norm(2, -1));
}

double score_rounding(const Problem& problem, const Inputs& inputs) {
  // Each term of a product is rounded at the size of the whole.
  double size = std::sqrt(problem.head_dim) * std::abs(scale_of(problem)) *
                    longest_head(inputs.query) * longest_head(inputs.key) +
                4 * problem.softcap;
  if (problem.mask.defined() && problem.mask.is_floating_point()) {
    size += 4 * largest_bias(problem);
  }
  return epsilon_of(at::kFloat) * size;
}

Expected expect_in_case(const Problem& problem, const Inputs& inputs) {
  Expected expected =
      expect(problem, inputs, EmptyRows::zero, {.terms = static_cast<double>(problem.kv_length)});
  expected.tolerance +=
      score_rounding(problem, inputs) * largest_finite(expected.exact, expected.ignored);
  expected.tolerance *= product_slack(problem.device, problem.dtype);
  return expected;
}

Expected expect_sampled(const Problem& dense, const Inputs& inputs) {
  const std::int64_t axis = query_axis(dense);
  const at::Tensor on_host = sampled_rows(dense.q_length);
  const at::Tensor rows = on_host.to(dense.device);
  const Expected part =
      expect_in_case(problem_of_rows(dense, on_host),
                     {inputs.query.index_select(axis, rows), inputs.key, inputs.value});
  const at::Tensor exact = part.exact.new_zeros(query_sizes(dense, value_dim_of(dense)));
  const at::Tensor ignored = at::ones_like(exact, at::kBool).index_fill_(axis, rows, false);
  if (part.ignored.defined()) {
    ignored.index_copy_(axis, rows, part.ignored.expand_as(part.exact));
  }
  return {exact.index_copy_(axis, rows, part.exact), ignored, part.tolerance};
}

std::optional<std::string> log_sum_exp_mismatch(const Problem& problem, const Inputs& inputs,
                                                EmptyRows empty_rows, double allowed_error,
                                                double slack) {
  const at::ScalarType dtype = problem.dtype == at::kDouble ? at::kFloat : problem.dtype;
  const at::Tensor ignored = ignored_rows(problem, empty_rows);
  Expected expected = expect(naive_log_sum_exp(problem, inputs, at::kDouble),
                             naive_log_sum_exp(problem, inputs, dtype), at::kFloat,
                             ignored.defined() ? ignored.squeeze(-1) : ignored);
  // A relative error of the sum is an absolute one of its logarithm.
  expected.tolerance += 2 * epsilon_of(dtype) + score_rounding(problem, inputs) +
                        torchlap::detail::sum_rounding(static_cast<double>(problem.kv_length));
  // An error in the scores moves single sums by a few times its RMS.
  expected.tolerance =
      slack * product_slack(problem.device, problem.dtype) * expected.tolerance + 4 * allowed_error;
  // For a query that sees no key, FlashAttention 2 writes +inf, and its version 3 -inf.
  const at::Tensor sums = problem.log_sum_exp.masked_fill(
      problem.log_sum_exp.isposinf().logical_and(expected.exact.isneginf()), -INFINITY);
  return mismatch(expected.ignored.defined() ? sums.masked_fill(expected.ignored, 0) : sums,
                  expected);
}

}  // namespace torchlap::attention::detail
