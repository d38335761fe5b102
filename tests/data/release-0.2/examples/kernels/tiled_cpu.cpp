// Attention on the CPU, a tile of queries against a tile of keys, with an online softmax: the
// matrix of scores is never stored. It needs no torchlap header.
#include <ATen/Parallel.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels.hpp"

namespace example {
namespace {

using Matrix = at::TensorAccessor<float, 2>;
constexpr float kHidden = -std::numeric_limits<float>::infinity();

/// One head of one sequence.
struct Head {
  Matrix query;  // [queries, dim]
  Matrix key;    // [keys, dim]
  Matrix value;  // [keys, value_dim]
  Matrix bias;   // [queries, keys]
  Matrix output;
  double scale;
};

/// One query's softmax so far. Each weight is exp(score - peak).
struct Row {
  double peak = kHidden;
  double total = 0;
  std::vector<double> sum;
};

void add_keys(const Head& head, std::int64_t query, std::int64_t first, std::int64_t last,
              std::vector<double>& scores, Row& row) {
  double peak = row.peak;
  for (std::int64_t key = first; key < last; ++key) {
    double product = 0;
    for (std::int64_t d = 0; d < head.query.size(1); ++d) {
      product += static_cast<double>(head.query[query][d]) * head.key[key][d];
    }
    scores[key - first] = product * head.scale + head.bias[query][key];
    peak = std::max(peak, scores[key - first]);
  }
  if (peak == kHidden) {
    return;  // exp(-inf + inf) would be NaN
  }
  const double fade = std::exp(row.peak - peak);
  row.peak = peak;
  row.total *= fade;
  for (double& sum : row.sum) {
    sum *= fade;
  }
  for (std::int64_t key = first; key < last; ++key) {
    const double weight = std::exp(scores[key - first] - peak);
    row.total += weight;
    for (std::int64_t d = 0; d < head.value.size(1); ++d) {
      row.sum[d] += weight * head.value[key][d];
    }
  }
}

void attend_tile(Head head, std::int64_t first_query, std::int64_t tile, bool is_causal) {
  const std::int64_t keys = head.key.size(0);
  std::vector<Row> rows(std::min(tile, head.query.size(0) - first_query),
                        Row{.sum = std::vector<double>(head.value.size(1))});
  std::vector<double> scores(std::min(tile, keys));
  for (std::int64_t first_key = 0; first_key < keys; first_key += tile) {
    for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
      const std::int64_t query = first_query + i;
      add_keys(head, query, first_key,
               std::min({first_key + tile, keys, is_causal ? query + 1 : keys}), scores, rows[i]);
    }
  }
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
    for (std::int64_t d = 0; d < head.value.size(1); ++d) {
      head.output[first_query + i][d] =
          rows[i].total == 0 ? 0 : static_cast<float>(rows[i].sum[d] / rows[i].total);
    }
  }
}

at::Tensor tiled(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                 const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                 std::optional<double> scale, bool /*enable_gqa*/, std::int64_t tile) {
  TORCH_CHECK_NOT_IMPLEMENTED(dropout == 0, "example::tiled has no dropout");
  TORCH_CHECK(tile > 0, "tile must be positive");
  const at::Tensor q = query.to(at::kFloat);
  const at::Tensor k = key.to(at::kFloat);
  const at::Tensor v = value.to(at::kFloat);
  const std::int64_t heads = q.size(1);
  at::Tensor bias = mask.value_or(at::zeros({}));
  bias = bias.is_floating_point() ? bias : at::where(bias, 0.0, kHidden);
  bias = bias.to(at::kFloat).expand({q.size(0), heads, q.size(2), k.size(2)});
  const at::Tensor output = q.new_empty({q.size(0), heads, q.size(2), v.size(3)});

  const std::int64_t tiles = (q.size(2) + tile - 1) / tile;
  at::parallel_for(0, q.size(0) * heads * tiles, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      // Keys and values may have fewer heads, each shared by a group of queries' heads.
      const auto matrix = [&](const at::Tensor& tensor) {
        return tensor.accessor<float, 4>()[task / tiles / heads]
                                          [task / tiles % heads / (heads / tensor.size(1))];
      };
      attend_tile({matrix(q), matrix(k), matrix(v), matrix(bias), matrix(output),
                   scale.value_or(1 / std::sqrt(q.size(3)))},
                  task % tiles * tile, tile, is_causal);
    }
  });
  return output.to(query.scalar_type());
}

}  // namespace

at::Tensor tiled_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                           std::optional<double> scale, bool enable_gqa) {
  return tiled(query, key, value, mask, dropout, is_causal, scale, enable_gqa, 32);
}

TORCH_LIBRARY_FRAGMENT(example, library) {
  library.def(
      "tiled(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
      "bool is_causal=False, *, float? scale=None, bool enable_gqa=False, int tile=32) -> Tensor");
  library.impl("tiled", c10::DispatchKey::CPU, tiled);
}

}  // namespace example
