#include "attention/conformance/gradients.hpp"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <array>

#include "attention/conformance/expectation.hpp"
#include "tensors/compare.hpp"

namespace torchlap::attention::detail {
namespace {

using Gradients = std::array<at::Tensor, 3>;

Gradients gradients_of(const Attend& attend, const Inputs& inputs, const at::Tensor& upstream) {
  const c10::AutoGradMode with_gradients(true);
  const auto leaf = [](const at::Tensor& input) { return input.detach().requires_grad_(); };
  const std::array leaves{leaf(inputs.query), leaf(inputs.key), leaf(inputs.value)};
  const at::Tensor output = attend(leaves[0], leaves[1], leaves[2]);
  if (!output.requires_grad()) {
    throw Error("the output has no gradient function");
  }
  output.backward(upstream.to(output.scalar_type()));
  const auto gradient = [](const at::Tensor& input) {
    return input.grad().defined() ? input.grad() : at::zeros_like(input);
  };
  return {gradient(leaves[0]), gradient(leaves[1]), gradient(leaves[2])};
}

Gradients naive_gradients(const Problem& problem, const Inputs& inputs, const at::Tensor& upstream,
                          at::ScalarType precision) {
  const auto& [q, k, v] = inputs;
  return gradients_of(
      [&](const at::Tensor& a, const at::Tensor& b, const at::Tensor& c) {
        return naive_attention(problem, {a, b, c}, precision);
      },
      {q.to(precision), k.to(precision), v.to(precision)}, upstream);
}

}  // namespace

std::optional<std::string> gradient_fault(const Problem& problem, const Attend& attend,
                                          const Inputs& inputs, at::Tensor upstream,
                                          double allowed_error) {
  if (const at::Tensor ignored = ignored_rows(problem, EmptyRows::zero); ignored.defined()) {
    upstream = upstream.masked_fill(ignored, 0);
  }
  const at::ScalarType dtype = problem.dtype == at::kDouble ? at::kFloat : problem.dtype;
  const Gradients exact = naive_gradients(problem, inputs, upstream, at::kDouble);
  const Gradients naive = naive_gradients(problem, inputs, upstream, dtype);
  const double rounding = score_rounding(problem, inputs);
  // One tolerance for the three: with a single key two are exactly zero, but their terms are not.
  double tolerance = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    tolerance = std::max(tolerance, expect(exact[i], naive[i], dtype).tolerance +
                                        rounding * torchlap::detail::largest_finite(exact[i]));
  }
  // The softmax's gradient is a difference of products of `upstream` and a value, which cancel
  // exactly only in the naive order. So the floor also has two fp32 roundings of such a product.
  tolerance += 2 * epsilon_of(at::kFloat) * scale_of(problem) * longest_head(upstream) *
               longest_head(inputs.value);
  tolerance *= product_slack(problem.device, problem.dtype);
  const Gradients actual = gradients_of(attend, inputs, upstream);
  constexpr std::array names{"query", "key", "value"};
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const Expected expected{.exact = exact[i], .tolerance = tolerance};
    const auto fault = mismatch(actual[i], expected);
    if (fault && relative_error(actual[i], expected) > allowed_error) {
      return fmt::format("in the {}'s gradient, {}", names[i], *fault);
    }
  }
  return std::nullopt;
}

}  // namespace torchlap::attention::detail
