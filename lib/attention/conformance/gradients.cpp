#include "attention/conformance/checks.hpp"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <array>
#include <ranges>

#include "attention/conformance/expectation.hpp"
#include "attention/masks.hpp"
#include "tensors/compare.hpp"

namespace torchlap::attention::detail {
namespace {

constexpr std::array kInputNames{"query", "key", "value", "mask", "sinks"};
/// In that order. One is undefined if its input is, or gets no gradient.
using Gradients = std::array<at::Tensor, kInputNames.size()>;

/// One backward pass, from the output or from the log-sum-exp.
struct Backward {
  const Problem& problem;
  /// The mask and the sinks are undefined unless their gradients are wanted.
  Gradients inputs;
  at::Tensor upstream;
  bool from_sums;

  /// Of the kernel, or with no `plan`, of the naive form in `precision`.
  Gradients run(const Plan& plan, at::ScalarType precision = at::kDouble) const {
    const c10::AutoGradMode with_gradients(true);
    Gradients leaves = inputs;
    for (at::Tensor& leaf : leaves | std::views::filter(&at::Tensor::defined)) {
      // The naive form would pass on the NaN of keys that no query sees.
      leaf = plan ? leaf : leaf.to(precision).nan_to_num(0, INFINITY, -INFINITY);
      leaf = leaf.detach().requires_grad_();
    }
    const auto& [q, k, v, mask, sinks] = leaves;
    Problem own = problem;
    own.mask = mask.defined() ? mask : own.mask;
    own.sinks = sinks.defined() ? sinks : own.sinks;
    if (from_sums) {
      own.log_sum_exp = at::zeros_like(own.log_sum_exp).requires_grad_().clone();
    }
    const Attend attend = plan ? plan(own) : Attend();
    const at::Tensor output = plan        ? attend(q, k, v)
                              : from_sums ? naive_log_sum_exp(own, {q, k, v}, precision)
                                          : naive_attention(own, {q, k, v}, precision);
    if (!output.requires_grad()) {
      throw Error("the output has no gradient function");
    }
    const at::Tensor& last = plan && from_sums ? own.log_sum_exp : output;
    last.backward(upstream.to(last.scalar_type()));
    // A log-sum-exp that is marked as having no gradient leaves all undefined.
    const bool is_marked = from_sums && !q.grad().defined();
    for (at::Tensor& leaf : leaves) {
      leaf = !leaf.defined() || is_marked ? at::Tensor()
             : leaf.grad().defined()      ? leaf.grad()
                                          : at::zeros_like(leaf);
    }
    return leaves;
  }

  std::optional<std::string> fault(const Plan& plan, double allowed_error) const {
    const at::ScalarType dtype = problem.dtype == at::kDouble ? at::kFloat : problem.dtype;
    const Gradients exact = run({});
    const Gradients naive = run({}, dtype);
    const double rounding = score_rounding(problem, {inputs[0], inputs[1], inputs[2]});
    const auto tolerance_of = [&](std::size_t i) {
      return expect(exact[i], naive[i], dtype).tolerance +
             rounding * torchlap::detail::largest_finite(exact[i]);
    };
    // The softmax's gradient is a difference of products of `upstream` and a value, which cancel
    // exactly only in the naive order. So the floor also has two fp32 roundings of such a product.
    const double term =
        2 * epsilon_of(at::kFloat) * longest_head(upstream) * longest_head(inputs[2]);
    // The first three share one: with a single key two are exactly zero, but their terms are not.
    const double shared = std::max({tolerance_of(0), tolerance_of(1), tolerance_of(2)}) +
                          term * std::abs(scale_of(problem));
    // The others sum such terms over every query.
    const double summed = term * std::sqrt(problem.batch * problem.heads * problem.q_length);
    const Gradients actual = run(plan);
    for (std::size_t i = 0; i < exact.size(); ++i) {
      if (!actual[i].defined()) {
        continue;
      }
      const double tolerance = i < 3 ? shared : std::max(shared, tolerance_of(i)) + summed;
      const Expected expected{exact[i], {}, tolerance * product_slack(problem.device, dtype)};
      const auto worst = mismatch(actual[i], expected);
      if (worst && relative_error(actual[i], expected) > allowed_error) {
        return fmt::format("in the {}'s gradient{}, {}", kInputNames.at(i),
                           from_sums ? " from the log-sum-exp" : "", *worst);
      }
    }
    return std::nullopt;
  }
};

}  // namespace

std::optional<std::string> gradient_fault(const Plan& plan, CaseTensors& tensors,
                                          const ConformanceOptions& options) {
  const Problem& problem = tensors.problem;
  const bool features = options.support.feature_gradients;
  const bool has_sums = features && problem.log_sum_exp.defined() && !has_empty_rows(problem);
  const auto fault_with = [&](const at::Tensor& mask) {
    const auto& [q, k, v] = tensors.inputs;
    const Gradients inputs{q, k, v, mask, features ? problem.sinks : at::Tensor()};
    const auto from = [&](bool sums) {
      const at::Tensor upstream =
          tensors.draw_gradient(sums, ignored_rows(problem, EmptyRows::zero));
      return Backward{problem, inputs, upstream, sums}.fault(plan, options.tolerance.value_or(0));
    };
    const auto fault = from(false);
    return fault || !has_sums ? fault : from(true);
  };
  if (options.support.bias_gradients && problem.mask.defined() &&
      problem.mask.is_floating_point()) {
    try {
      return fault_with(problem.mask);
    } catch (const Unsupported&) {  // it may decline a learned bias, and take a fixed one
      return fault_with({});
    }
  }
  return fault_with({});
}

}  // namespace torchlap::attention::detail
