#include "attention/reference.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <limits>

#include "attention/masks.hpp"
#include "tensors/compare.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::attention::detail {
namespace {

using torchlap::detail::largest_finite;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Queries are taken a few at a time, so that long sequences fit in memory, and on the CPU in its
/// cache.
constexpr std::int64_t kMaxScores = std::int64_t{1} << 22U;
constexpr std::int64_t kMaxCpuScores = std::int64_t{1} << 19U;

/// The mask, causality and the window as one additive fp64 mask, for queries [first, first + rows).
at::Tensor bias_of_rows(const Problem& dense, std::int64_t first, std::int64_t rows) {
  const auto fp64 = at::device(dense.device).dtype(at::kDouble);
  at::Tensor bias = at::zeros({1, 1, 1, dense.kv_length}, fp64);
  if (dense.mask.defined()) {
    const at::Tensor mask =
        (dense.mask.size(2) == 1 ? dense.mask : dense.mask.narrow(2, first, rows)).to(dense.device);
    bias = mask.scalar_type() == at::kBool ? at::where(mask, bias, -kInfinity) : bias + mask;
  }
  if (dense.causal == Causal::none) {
    return bias;
  }
  const std::int64_t own =
      first + (dense.causal == Causal::bottom_right ? dense.kv_length - dense.q_length : 0);
  const at::Tensor age =
      at::arange(own, own + rows, fp64).unsqueeze(1) - at::arange(dense.kv_length, fp64);
  return at::where(dense.window > 0 ? age.ge(0).logical_and(age.lt(dense.window)) : age.ge(0), bias,
                   -kInfinity);
}

/// The log-sum-exp comes shaped as an output with a head size of 1.
enum class Wanted : std::uint8_t { output, log_sum_exp };

/// Rounds to `precision`, and keeps the tensor's dtype. What fp16 cannot hold stays as it is: a
/// right kernel does not overflow, and the error of NaN would say nothing.
at::Tensor rounded_to(const at::Tensor& tensor, at::ScalarType precision) {
  at::Tensor rounded = tensor.to(precision).to(tensor.scalar_type());
  return precision == at::kHalf ? at::where(rounded.isinf(), tensor, rounded) : rounded;
}

/// [batch, heads, rows, kv], and one more column where there are sinks.
at::Tensor scores_of(const Problem& dense, const at::Tensor& products, const at::Tensor& bias,
                     at::ScalarType precision) {
  at::Tensor scores = rounded_to(rounded_to(products, precision) * scale_of(dense), precision);
  if (dense.softcap > 0) {
    scores = rounded_to((scores / dense.softcap).tanh() * dense.softcap, precision);
  }
  if (dense.mask.defined() && dense.mask.is_floating_point()) {
    scores = rounded_to(scores + bias, precision);
  }
  scores = scores.masked_fill(bias.isneginf(), -kInfinity);
  if (!dense.sinks.defined()) {
    return scores;
  }
  const at::Tensor sinks = rounded_to(dense.sinks.to(scores.scalar_type()), precision);
  return at::cat({scores, sinks.view({1, -1, 1, 1}).expand({dense.batch, -1, scores.size(2), 1})},
                 3);
}

at::Tensor naive_bhsd(const Problem& dense, const Inputs& inputs, at::ScalarType precision,
                      Wanted wanted) {
  // Half-precision products add up in fp32 on any hardware, and on a CPU that is also far faster.
  const at::ScalarType wide = precision == at::kDouble ? at::kDouble : at::kFloat;
  const auto rounded = [&](const at::Tensor& tensor) { return tensor.to(precision).to(wide); };
  const auto every_head = [&](const at::Tensor& cache) {
    const std::int64_t group = dense.heads / dense.kv_heads;
    return group == 1 ? cache.to(wide) : cache.to(wide).repeat_interleave(group, 1);
  };
  const at::Tensor keys = every_head(inputs.key).transpose(2, 3);
  const at::Tensor values = every_head(inputs.value);
  const std::int64_t step = std::max<std::int64_t>(
      16, (dense.device.is_cpu() ? kMaxCpuScores : kMaxScores) /
              std::max<std::int64_t>(1, dense.batch * dense.heads * dense.kv_length));
  std::vector<at::Tensor> parts;
  for (std::int64_t first = 0; first < dense.q_length || parts.empty(); first += step) {
    const std::int64_t rows = std::min(step, dense.q_length - first);
    const at::Tensor bias = bias_of_rows(dense, first, rows).to(wide);
    const at::Tensor scores = scores_of(
        dense, inputs.query.narrow(2, first, rows).to(wide).matmul(keys), bias, precision);
    if (wanted == Wanted::log_sum_exp) {
      parts.push_back(scores.logsumexp(3, true));
      continue;
    }
    const at::Tensor hidden = bias.isneginf();
    const at::Tensor blind = hidden.all(3, true);
    const at::Tensor weights =
        rounded(scores.masked_fill(blind, 0).softmax(3).narrow(3, 0, dense.kv_length));
    // What no query sees may hold anything, even NaN.
    parts.push_back(rounded(weights.matmul(values.masked_fill(hidden.all(2).unsqueeze(3), 0)))
                        .masked_fill(blind, 0));
  }
  return at::cat(parts, 2).to(at::kDouble);
}

at::Tensor keys_of_sequence(const Problem& problem, const at::Tensor& cache,
                            std::int64_t sequence) {
  const std::int64_t length = length_at(problem.kv_offsets, sequence);
  if (problem.layout == Layout::varlen) {
    return cache.narrow(0, problem.kv_offsets[sequence], length);
  }
  const at::Tensor blocks = problem.block_table[sequence].narrow(
      0, 0, (length + problem.block_size - 1) / problem.block_size);
  return cache.index_select(0, blocks.to(cache.device())).flatten(0, 1).narrow(0, 0, length);
}

at::Tensor naive_in_any_layout(const Problem& problem, const Inputs& inputs,
                               at::ScalarType precision, Wanted wanted) {
  const auto& [q, k, v] = inputs;
  if (problem.layout == Layout::bhsd) {
    return naive_bhsd(problem, inputs, precision, wanted);
  }
  if (problem.layout == Layout::bshd) {
    const Inputs transposed{q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)};
    return naive_bhsd(problem, transposed, precision, wanted).transpose(1, 2);
  }
  const auto bhsd = [](const at::Tensor& tokens) { return tokens.transpose(0, 1).unsqueeze(0); };
  std::vector<at::Tensor> parts{
      at::zeros({0, problem.heads, wanted == Wanted::output ? v.size(-1) : 1},
                q.options().dtype(at::kDouble))};
  for (std::int64_t i = 0; i < problem.batch; ++i) {
    const Problem one = sequence_of(problem, i);
    const Inputs own{bhsd(q.narrow(0, problem.q_offsets[i], one.q_length)),
                     bhsd(keys_of_sequence(problem, k, i)), bhsd(keys_of_sequence(problem, v, i))};
    parts.push_back(naive_bhsd(one, own, precision, wanted)[0].transpose(0, 1));
  }
  return at::cat(parts);
}

std::string position_of(std::int64_t flat, at::IntArrayRef sizes) {
  Indices position(sizes.size());
  for (std::size_t dim = sizes.size(); dim-- > 0; flat /= sizes[dim]) {
    position[dim] = flat % sizes[dim];
  }
  return fmt::format("[{}]", fmt::join(position, ", "));
}

}  // namespace

at::Tensor naive_attention(const Problem& problem, const Inputs& inputs, at::ScalarType precision) {
  return naive_in_any_layout(problem, inputs, precision, Wanted::output);
}

at::Tensor naive_log_sum_exp(const Problem& problem, const Inputs& inputs,
                             at::ScalarType precision) {
  return naive_in_any_layout(problem, inputs, precision, Wanted::log_sum_exp).squeeze(-1);
}

at::Tensor ignored_rows(const Problem& problem) {
  at::Tensor rows;
  if (problem.query_mask.defined()) {
    rows = problem.query_mask.to(problem.device).logical_not().unsqueeze(1).unsqueeze(3);
  }
  if (problem.mask.defined() && problem.mask.is_floating_point()) {
    const at::Tensor mask = with_reach(problem, problem.mask.to(problem.device));
    const at::Tensor unclear =
        keys_left_in(mask).any(3, true).logical_not().logical_and(mask.isfinite().any(3, true));
    rows = rows.defined() ? rows.logical_or(unclear) : unclear;
  }
  return rows.defined() && problem.layout == Layout::bshd ? rows.transpose(1, 2) : rows;
}

Expected expect(const at::Tensor& exact, const at::Tensor& naive, at::ScalarType dtype,
                const at::Tensor& ignored) {
  return {exact, ignored,
          2 * largest_finite(naive - exact, ignored) +
              2 * epsilon_of(dtype) * largest_finite(exact, ignored)};
}

Expected expect(const Problem& problem, const Inputs& inputs) {
  // Nothing wider could judge fp64, so it is held to what fp32 can do.
  const at::ScalarType dtype = problem.dtype == at::kDouble ? at::kFloat : problem.dtype;
  return expect(naive_attention(problem, inputs, at::kDouble),
                naive_attention(problem, inputs, dtype), dtype, ignored_rows(problem));
}

std::optional<std::string> mismatch(const at::Tensor& output, const Expected& expected) {
  const at::Tensor& exact = expected.exact;
  if (!output.defined()) {
    return "there is no output";
  }
  if (output.sizes() != exact.sizes()) {
    return fmt::format("the shape is [{}] and should be [{}]", fmt::join(output.sizes(), ", "),
                       fmt::join(exact.sizes(), ", "));
  }
  const auto worst =
      torchlap::detail::find_mismatch(output, exact, expected.tolerance, expected.ignored);
  if (!worst) {
    return std::nullopt;
  }
  return fmt::format(
      "element {} is {:.7g} and should be {:.7g}, within {:.2g}; {} of {} elements are off",
      position_of(worst->index, exact.sizes()), worst->actual, worst->expected, expected.tolerance,
      worst->count, exact.numel());
}

std::optional<std::string> mismatch(const Problem& problem, const at::Tensor& output,
                                    const Expected& expected) {
  if (output.defined() &&
      (output.scalar_type() != problem.dtype || output.device().type() != problem.device.type())) {
    return fmt::format("the output is {} on {} and should be {} on {}",
                       dtype_name(output.scalar_type()), output.device().str(),
                       dtype_name(problem.dtype), problem.device.str());
  }
  return mismatch(output, expected);
}

double relative_error(const at::Tensor& output, const Expected& expected) {
  const at::Tensor& exact = expected.exact;
  if (!output.defined() || output.sizes() != exact.sizes() ||
      !output.isfinite().all().item<bool>()) {
    return kInfinity;
  }
  return torchlap::detail::accuracy_of(output, exact, expected.ignored).error;
}

bool identical(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() &&
         (a.equal(b) || a.eq(b).logical_or(a.isnan().logical_and(b.isnan())).all().item<bool>());
}

}  // namespace torchlap::attention::detail
