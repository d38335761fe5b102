#include "attention/naive.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <limits>

namespace torchlap::attention::detail {
namespace {

constexpr double kUnseenScore = -std::numeric_limits<double>::infinity();

struct Span {
  std::int64_t first = 0;
  std::int64_t count = 0;

  /// A dimension of size 1 is broadcast, and stays whole.
  at::Tensor of(const at::Tensor& tensor, std::int64_t dim) const {
    return tensor.size(dim) == 1 ? tensor : tensor.narrow(dim, first, count);
  }
};

/// Cuts `size` into spans of `step`. A size of 0 gives one empty span, so that gradients still
/// flow.
std::vector<Span> spans_of(std::int64_t size, std::int64_t step) {
  std::vector<Span> spans;
  for (std::int64_t first = 0; first < size || spans.empty(); first += step) {
    spans.push_back({first, std::min(step, size - first)});
  }
  return spans;
}

/// The queries that are computed at once.
struct Tile {
  Span batch;
  Span kv_heads;
  /// Those of `kv_heads`' groups, or some of one group.
  Span heads;
  Span rows;

  at::Tensor of(const at::Tensor& bhsd) const { return rows.of(heads.of(batch.of(bhsd, 0), 1), 2); }
};

/// How many scores a tile may have. About five fp64 tensors of that size are alive at once.
std::int64_t scores_per_tile(const Problem& dense, const Inputs& inputs) {
  const std::int64_t bytes = (inputs.query.numel() + inputs.key.numel() + inputs.value.numel()) *
                             inputs.query.element_size();
  // The CPU wants a tile in its cache, though with enough rows to pay for reading the keys.
  const std::int64_t fastest = dense.device.is_cpu()
                                   ? std::max(std::int64_t{1} << 19U, 16 * dense.kv_length)
                                   : std::int64_t{1} << 26U;
  return std::clamp(bytes / 24, std::int64_t{1} << 16U, fastest);
}

std::vector<Tile> tiles_of(const Problem& dense, std::int64_t scores) {
  const std::int64_t group = dense.heads / dense.kv_heads;
  std::int64_t room = scores / std::max<std::int64_t>(dense.kv_length, 1);
  const auto take = [&](std::int64_t wanted) {
    const std::int64_t taken = std::max<std::int64_t>(std::min(wanted, room), 1);
    room /= taken;
    return taken;
  };
  // Few rows and many heads, since heads share the work on a row's mask.
  std::int64_t rows = take(std::min<std::int64_t>(dense.q_length, 64));
  const std::int64_t members = take(group);
  // The fp64 copy of a head of keys and values weighs as much as this many rows of scores.
  const std::int64_t key_rows = (dense.head_dim + value_dim_of(dense)) / 4;
  room /= std::max<std::int64_t>(key_rows / (rows * members), 1);
  const std::int64_t kv_heads = take(dense.kv_heads);
  const std::int64_t batch = take(dense.batch);
  rows *= take(dense.q_length / rows + 1);

  std::vector<Tile> tiles;
  for (const Span& sequences : spans_of(dense.batch, batch)) {
    for (const Span& kv : spans_of(dense.kv_heads, kv_heads)) {
      for (const Span& some : spans_of(group, members)) {
        for (const Span& queries : spans_of(dense.q_length, rows)) {
          tiles.push_back(
              {sequences, kv, {kv.first * group + some.first, kv.count * some.count}, queries});
        }
      }
    }
  }
  return tiles;
}

/// Bool [rows, kv]: what causality and the window leave in.
at::Tensor reach_of_rows(const Problem& dense, Span rows) {
  const auto int64 = at::device(dense.device).dtype(at::kLong);
  const std::int64_t first =
      rows.first + (dense.causal == Causal::bottom_right ? dense.kv_length - dense.q_length : 0);
  const at::Tensor own = at::arange(first, first + rows.count, int64).unsqueeze(1);
  const at::Tensor keys = at::arange(dense.kv_length, int64);
  const at::Tensor reached = keys.le(own + dense.ahead.value_or(0));
  return dense.window > 0 ? reached.logical_and(keys.gt(own - dense.window)) : reached;
}

/// The mask, causality and the window as one additive mask.
at::Tensor bias_of(const Problem& dense, const Tile& tile, at::ScalarType dtype) {
  at::Tensor bias = at::zeros({1, 1, 1, dense.kv_length}, at::device(dense.device).dtype(dtype));
  if (dense.mask.defined()) {
    const at::Tensor mask = tile.of(dense.mask).to(dense.device);
    bias = mask.scalar_type() == at::kBool ? at::where(mask, bias, kUnseenScore)
                                           : bias + mask.to(dtype);
  }
  return dense.causal == Causal::none
             ? bias
             : at::where(reach_of_rows(dense, tile.rows), bias, kUnseenScore);
}

/// Rounds to `precision`, and keeps the tensor's dtype. What fp16 cannot hold stays as it is: a
/// right kernel does not overflow, and the error of NaN would say nothing.
at::Tensor rounded_to(const at::Tensor& tensor, at::ScalarType precision) {
  at::Tensor rounded = tensor.to(precision).to(tensor.scalar_type());
  return precision == at::kHalf ? at::where(rounded.isinf(), tensor, rounded) : rounded;
}

/// [batch, heads, rows, n] times [batch, kv_heads, n, m]. A group's heads go as further rows.
at::Tensor grouped_product(const at::Tensor& left, const at::Tensor& right) {
  const std::int64_t kv_heads = right.size(1);
  const std::int64_t rows = left.size(1) / kv_heads * left.size(2);
  return left.reshape({left.size(0), kv_heads, rows, left.size(3)})
      .matmul(right)
      .reshape({left.size(0), left.size(1), left.size(2), right.size(3)});
}

/// [batch, heads, rows, kv], and one more column where there are sinks.
at::Tensor scores_of(const Problem& dense, const Tile& tile, at::Tensor scores,
                     const at::Tensor& bias, at::ScalarType precision) {
  scores = rounded_to(rounded_to(scores, precision) * scale_of(dense), precision);
  if (dense.softcap > 0) {
    scores = rounded_to((scores / dense.softcap).tanh() * dense.softcap, precision);
  }
  if (dense.mask.defined() && dense.mask.is_floating_point()) {
    scores = rounded_to(scores + bias, precision);
  }
  scores = scores.masked_fill(bias.isneginf(), kUnseenScore);
  if (!dense.sinks.defined()) {
    return scores;
  }
  const at::Tensor sinks =
      rounded_to(tile.heads.of(dense.sinks, 0).to(scores.scalar_type()), precision);
  return at::cat(
      {scores, sinks.view({1, -1, 1, 1}).expand({scores.size(0), -1, scores.size(2), 1})}, 3);
}

/// Values that no query of the tile sees may hold anything, even NaN. Here they are 0.
at::Tensor without_hidden(const at::Tensor& values, const at::Tensor& hidden) {
  at::Tensor from_all = hidden.all(2);  // [batch, heads, kv]
  if (from_all.size(1) > 1) {
    from_all = from_all.unflatten(1, {values.size(1), -1}).all(2);
  }
  return values.masked_fill(from_all.unsqueeze(3), 0);
}

/// The log-sum-exp comes shaped as an output with a head size of 1.
enum class Wanted : std::uint8_t { output, log_sum_exp };

void naive_bhsd(const Problem& dense, const Inputs& inputs, at::ScalarType precision, Wanted wanted,
                const at::Tensor& output) {
  // Half-precision products add up in fp32 on any hardware, and on a CPU that is also far faster.
  const at::ScalarType wide = precision == at::kDouble ? at::kDouble : at::kFloat;
  const auto rounded = [&](const at::Tensor& tensor) { return tensor.to(precision).to(wide); };
  at::Tensor keys;
  at::Tensor values;
  bool finite_values = true;
  for (const Tile& tile : tiles_of(dense, scores_per_tile(dense, inputs))) {
    if (tile.rows.first == 0 &&
        tile.heads.first == tile.kv_heads.first * (dense.heads / dense.kv_heads)) {
      keys = values = at::Tensor();
      keys = tile.kv_heads.of(tile.batch.of(inputs.key, 0), 1).to(wide).transpose(2, 3);
      values = tile.kv_heads.of(tile.batch.of(inputs.value, 0), 1).to(wide);
      finite_values = values.sum().isfinite().item<bool>();
    }
    const at::Tensor bias = bias_of(dense, tile, wide);
    const at::Tensor scores = scores_of(
        dense, tile, grouped_product(tile.of(inputs.query).to(wide), keys), bias, precision);
    if (wanted == Wanted::log_sum_exp) {
      tile.of(output).copy_(scores.logsumexp(3, true));
      continue;
    }
    const at::Tensor hidden = bias.isneginf();
    const at::Tensor blind = hidden.all(3, true);
    const at::Tensor weights =
        rounded(scores.masked_fill(blind, 0).softmax(3).narrow(3, 0, dense.kv_length));
    tile.of(output).copy_(
        rounded(grouped_product(weights, finite_values ? values : without_hidden(values, hidden)))
            .masked_fill(blind, 0));
  }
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
                               at::ScalarType precision, Wanted wanted, at::ScalarType stored_as) {
  const auto& [q, k, v] = inputs;
  at::DimVector sizes(q.sizes());
  sizes.back() = wanted == Wanted::output ? v.size(-1) : 1;
  at::Tensor output = at::zeros(sizes, q.options().dtype(stored_as));
  if (is_dense(problem.layout)) {
    const auto bhsd = [&](const at::Tensor& dense) {
      return problem.layout == Layout::bhsd ? dense : dense.transpose(1, 2);
    };
    naive_bhsd(problem, {bhsd(q), bhsd(k), bhsd(v)}, precision, wanted, bhsd(output));
    return output;
  }
  const auto bhsd = [](const at::Tensor& tokens) { return tokens.transpose(0, 1).unsqueeze(0); };
  for (std::int64_t i = 0; i < problem.batch; ++i) {
    const Problem one = sequence_of(problem, i);
    const Inputs own{bhsd(q.narrow(0, problem.q_offsets[i], one.q_length)),
                     bhsd(keys_of_sequence(problem, k, i)), bhsd(keys_of_sequence(problem, v, i))};
    naive_bhsd(one, own, precision, wanted,
               bhsd(output.narrow(0, problem.q_offsets[i], one.q_length)));
  }
  return output;
}

}  // namespace

at::Tensor naive_attention(const Problem& problem, const Inputs& inputs, at::ScalarType precision,
                           at::ScalarType stored_as) {
  return naive_in_any_layout(problem, inputs, precision, Wanted::output, stored_as);
}

at::Tensor naive_log_sum_exp(const Problem& problem, const Inputs& inputs,
                             at::ScalarType precision) {
  return naive_in_any_layout(problem, inputs, precision, Wanted::log_sum_exp, at::kDouble)
      .squeeze(-1);
}

at::Tensor reaches_any(const Problem& dense, const at::Tensor& keys) {
  if (dense.causal == Causal::none) {
    return keys.any(3, true);
  }
  const std::int64_t row_size = keys.size(0) * keys.size(1) * dense.kv_length;
  std::vector<at::Tensor> parts;
  for (const Span& rows : spans_of(dense.q_length, (std::int64_t{1} << 22U) / (row_size + 1) + 1)) {
    parts.push_back(rows.of(keys, 2).logical_and(reach_of_rows(dense, rows)).any(3, true));
  }
  return at::cat(parts, 2);
}

}  // namespace torchlap::attention::detail
