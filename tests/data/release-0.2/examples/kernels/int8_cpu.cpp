// Attention on the CPU whose products of queries and keys are taken in int8. It is lossy, so it is
// run with a tolerance, as in example::int8+tolerance=0.05. It shows the method and is not tuned
// for speed. It needs no torchlap header.
#include <ATen/ATen.h>
#include <torch/library.h>

#include <cmath>
#include <limits>

#include "kernels.hpp"

namespace example {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
/// A channel whose largest product, times scale * sqrt(dim), is past this stays in fp32. Rounding
/// it would swamp the other channels. With normal inputs it is near 15.
constexpr double kOutlierChannel = 32;
/// Queries are taken this many at a time, so that long sequences fit in memory.
constexpr std::int64_t kQueryTile = 256;

/// Each token as whole numbers from -127 to 127, times a step of its own.
struct Quantised {
  explicit Quantised(const at::Tensor& tokens)
      : steps(tokens.abs().amax(-1, true) / 127),
        levels((tokens / steps.masked_fill(steps == 0, 1)).round().to(at::kChar)) {}

  at::Tensor steps;   // [batch, heads, length, 1]
  at::Tensor levels;  // [batch, heads, length, dim]
};

/// fp32 holds a sum of up to 1,040 products of int8 exactly, so this gives what int32 sums would.
at::Tensor products_of(const Quantised& queries, const Quantised& keys) {
  return queries.levels.to(at::kFloat).matmul(keys.levels.to(at::kFloat).mT()) * queries.steps *
         keys.steps.mT();
}

at::Tensor largest_by_channel(const at::Tensor& tokens) { return tokens.abs().amax(2, true); }

/// Gives the scores of any queries against one set of keys.
class Scorer {
 public:
  /// Taking the keys' mean away moves all of a query's scores alike, which the softmax ignores.
  Scorer(const at::Tensor& queries, const at::Tensor& keys, double scale)
      : scale_(scale),
        centred_(keys - keys.mean(2, true)),
        sizes_(largest_by_channel(centred_)),
        outliers_(largest_by_channel(queries) * sizes_ * std::abs(scale) * std::sqrt(keys.size(3)) >
                  kOutlierChannel),
        keys_((centred_ / sizes_.masked_fill(sizes_ == 0, 1)).masked_fill(outliers_, 0)) {}

  at::Tensor operator()(const at::Tensor& queries) const {
    // Each channel's size was moved from the keys to the queries.
    const Quantised rounded((queries * sizes_).masked_fill(outliers_, 0));
    return (products_of(rounded, keys_) + (queries * outliers_).matmul(centred_.mT())) * scale_;
  }

 private:
  double scale_;
  at::Tensor centred_;
  at::Tensor sizes_;
  at::Tensor outliers_;
  Quantised keys_;
};

/// `scores` is of the queries from `first` on.
at::Tensor with_mask(const at::Tensor& scores, const std::optional<at::Tensor>& mask,
                     bool is_causal, std::int64_t first) {
  if (is_causal) {
    const at::Tensor later = at::ones({scores.size(2), scores.size(3)}, at::kBool).triu(first + 1);
    return scores.masked_fill(later, kHidden);
  }
  if (!mask) {
    return scores;
  }
  const at::Tensor rows = mask->size(-2) == 1 ? *mask : mask->narrow(-2, first, scores.size(2));
  return rows.is_floating_point() ? scores + rows : scores.masked_fill(rows.logical_not(), kHidden);
}

}  // namespace

at::Tensor int8_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                          const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                          std::optional<double> scale, bool /*enable_gqa*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(dropout == 0, "example::int8 has no dropout");
  const auto every_head = [&](const at::Tensor& cache) {
    return cache.to(at::kFloat).repeat_interleave(query.size(1) / cache.size(1), 1);
  };
  const at::Tensor queries = query.to(at::kFloat);
  const at::Tensor values = every_head(value);
  const Scorer scores_of(queries, every_head(key), scale.value_or(1 / std::sqrt(query.size(3))));
  std::vector<at::Tensor> tiles;
  for (std::int64_t first = 0; first < query.size(2); first += kQueryTile) {
    const at::Tensor scores =
        with_mask(scores_of(queries.slice(2, first, first + kQueryTile)), mask, is_causal, first);
    const at::Tensor sees_nothing = scores.amax(3, true) == kHidden;
    tiles.push_back(scores.softmax(3).matmul(values).masked_fill(sees_nothing, 0));
  }
  return at::cat(tiles, 2).to(query.scalar_type());
}

TORCH_LIBRARY_FRAGMENT(example, library) {
  library.def(
      "int8(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
      "bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor");
  library.impl("int8", c10::DispatchKey::CPU, int8_attention);
}

}  // namespace example
