#include "attention/hidden_values.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <set>

#include "attention/masks.hpp"
#include "tensors/compare.hpp"

namespace torchlap::attention::detail {

std::optional<at::Tensor> hidden_by(const at::Tensor& mask, const Problem& problem) {
  if (!mask.defined()) {
    return std::nullopt;
  }
  const at::Tensor hidden =
      keys_left_in(mask).any(1, true).any(2, true).logical_not().transpose(2, 3).to(problem.device);
  if (!hidden.any().item<bool>()) {
    return std::nullopt;
  }
  return problem.layout == Layout::bshd ? hidden.transpose(1, 2) : hidden;
}

namespace {

bool is_pulled(const Call& call, std::int64_t row) {
  const at::Tensor rows = at::tensor({row}, at::kLong);
  const Problem one = problem_of_rows(call.problem, rows);
  const auto hidden = hidden_by(one.mask, one);
  if (!hidden) {
    return false;
  }
  const auto output_with = [&](double value) {
    return call.attend(call.query, call.key, call.value.clone().masked_fill_(*hidden, value))
        .narrow(query_axis(one), row, 1)
        .to(at::kDouble, /*non_blocking=*/false, /*copy=*/true);
  };
  // Both signs give a kernel the same scales. What noise is left has no direction.
  const double largest = torchlap::detail::largest_finite(call.value);
  at::Tensor pull = output_with(largest);
  pull.sub_(output_with(-largest));
  if (const at::Tensor ignored = ignored_rows(one, EmptyRows::finite); ignored.defined()) {
    pull.masked_fill_(ignored, 0);
  }
  constexpr std::int64_t kMinMoved = 16;
  const auto moved = pull.count_nonzero().item<std::int64_t>();
  const auto towards = pull.gt(0).sum().item<std::int64_t>();
  // A kernel that takes out the mean of the values and adds it back is pulled too, but far less
  // than by even attention to those keys.
  const double even = 2 * largest * hidden->mean(at::kDouble).item<double>();
  return moved >= kMinMoved && 20 * towards >= 19 * moved &&
         pull.sum().item<double>() > static_cast<double>(moved) * even / 20;
}

}  // namespace

std::optional<Inputs> with_huge_hidden_values(const Call& call) {
  const auto hidden = hidden_by(call.problem.mask, call.problem);
  if (!hidden) {
    return std::nullopt;
  }
  return Inputs{call.query, call.key, call.value.clone().masked_fill_(*hidden, kHugeValue)};
}

std::optional<std::string> hidden_values_pull(const Call& call) {
  const Problem& problem = call.problem;
  if (!is_dense(problem.layout) || call.query.numel() == 0 ||
      (!problem.mask.defined() && !limits_reach(problem))) {
    return std::nullopt;
  }
  // Padding may be at either end.
  for (const std::int64_t row :
       std::set<std::int64_t>{0, problem.q_length / 2, problem.q_length - 1}) {
    if (is_pulled(call, row)) {
      return fmt::format("query {} attends to keys that the mask or causality hides", row);
    }
  }
  return std::nullopt;
}

}  // namespace torchlap::attention::detail
