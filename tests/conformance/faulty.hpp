#pragma once

#include <ATen/ATen.h>

#include <cmath>
#include <functional>

#include "attention/conformance/checks.hpp"
#include "attention/conformance/suite.hpp"
#include "support/catch.hpp"
#include "torchlap/catch2/conforms.hpp"

// Ways to make a kernel that has one fault.
namespace faulty {

using namespace torchlap::attention;
using at::Tensor;

inline Attend right(const Problem& problem) {
  const bool has_features =
      problem.softcap > 0 || problem.sinks.defined() || problem.log_sum_exp.defined();
  return plan(*find_kernel(has_features ? "math" : "flash"), problem);
}

/// Computes another problem than the one asked for.
inline Kernel misreading(const std::function<void(Problem&)>& change,
                         Layout layout = Layout::bhsd) {
  return {"broken",
          [change](Problem problem) {
            change(problem);
            return right(problem);
          },
          {layout}};
}

struct Call {
  const Problem& problem;
  const Attend& attend;
  Tensor q;
  Tensor k;
  Tensor v;
  /// Lasts as long as the plan.
  Tensor& state;

  Tensor run() const { return attend(q, k, v); }
};

inline Kernel misbehaving(const std::function<Tensor(Call&)>& body, Layout layout = Layout::bhsd) {
  return {"broken",
          [body](const Problem& problem) -> Attend {
            return [body, problem, attend = right(problem), state = std::make_shared<Tensor>()](
                       const Tensor& q, const Tensor& k, const Tensor& v) {
              Call call{problem, attend, q, k, v, *state};
              return body(call);
            };
          },
          {layout}};
}

inline Kernel misreading_mask(const std::function<Tensor(const Tensor&)>& change) {
  return misreading([change](Problem& p) { p.mask = p.mask.defined() ? change(p.mask) : p.mask; });
}

inline Kernel claiming(const Features& features, Kernel kernel) {
  kernel.features = features;
  return kernel;
}

inline std::int64_t group_of(const Problem& p) { return p.heads / p.kv_heads; }

/// BHSD keys or values in fp32, for each query head.
inline Tensor every_head(const Problem& p, const Tensor& cache) {
  return cache.to(at::kFloat).repeat_interleave(group_of(p), 1);
}

inline double scale_of(const Problem& p) { return p.scale.value_or(1 / std::sqrt(p.head_dim)); }

/// [q, 1]: the key that each query lines up with.
inline Tensor own_keys(const Problem& p) {
  const std::int64_t first = p.causal == Causal::bottom_right ? p.kv_length - p.q_length : 0;
  return at::arange(first, first + p.q_length).unsqueeze(1);
}

/// fp32: the mask, with causality and the window as they are for queries at `own`.
inline Tensor bias_of(const Problem& p, const Tensor& own) {
  Tensor bias = at::zeros({1, 1, 1, 1});
  if (p.mask.defined()) {
    bias = p.mask.is_floating_point() ? bias + p.mask : at::where(p.mask, bias, -INFINITY);
  }
  if (p.causal == Causal::none) {
    return bias;
  }
  const Tensor age = own - at::arange(p.kv_length);
  return at::where(age.ge(0).logical_and(p.window > 0 ? age.lt(p.window) : age.ge(0)), bias,
                   -INFINITY);
}

/// Takes each query to be at another position.
inline Kernel misplacing(const std::function<Tensor(const Problem&)>& positions) {
  return misreading([positions](Problem& p) {
    if (p.causal != Causal::none) {
      p.mask = bias_of(p, positions(p));
      p.causal = Causal::none;
      p.window = 0;
    }
  });
}

inline Tensor products_of(const Call& c) {
  return c.q.to(at::kFloat).matmul(every_head(c.problem, c.k).mT());
}

inline Tensor bias_of(const Problem& p) { return bias_of(p, own_keys(p)); }

inline Tensor scores_of(const Call& c) {
  return products_of(c) * scale_of(c.problem) + bias_of(c.problem);
}

/// The rest of attention, from scores that hold the mask.
inline Tensor output_of(const Call& c, const Tensor& scores) {
  return at::_safe_softmax(scores, 3).matmul(every_head(c.problem, c.v)).to(c.q.scalar_type());
}

/// An online softmax over tiles of keys. With these defaults it is right.
struct Online {
  using Change = std::function<Tensor(const Tensor&)>;

  float first_peak = -INFINITY;
  /// Whether a query that has seen no key so far is kept from -inf minus -inf.
  bool guards_empty_tiles = true;
  /// The peak moves only when a score passes it by this much.
  double lag = 0;
  /// What storing each makes of it.
  Change weights = std::identity();
  Change sums = std::identity();
  Change totals = std::identity();

  Tensor operator()(const Call& c) const {
    constexpr std::int64_t kTile = 128;
    const Tensor scores = scores_of(c);
    const Tensor values = every_head(c.problem, c.v);
    Tensor peak = at::full({1}, first_peak);
    Tensor total = at::zeros({1});
    Tensor sum = at::zeros({1});
    for (std::int64_t first = 0; first < scores.size(3); first += kTile) {
      const Tensor tile = scores.slice(3, first, first + kTile);
      const Tensor highest = tile.amax(3, true);
      const Tensor next = at::where(highest > peak + lag, highest, peak);
      const Tensor base = guards_empty_tiles ? next.masked_fill(next.isneginf(), 0) : next;
      const Tensor fade = (std::exchange(peak, next) - base).exp();
      const Tensor own = (tile - base).exp();
      total = totals(total * fade + own.sum(3, true));
      sum = sums(sum * fade + weights(own).matmul(values.slice(2, first, first + kTile)));
    }
    const Tensor sees_nothing = scores.amax(3, true).isneginf().logical_or(total.eq(0));
    return (sum / total).masked_fill(sees_nothing, 0).to(c.q.scalar_type());
  }
};

/// Gives each 256 keys a softmax of their own, and merges those one by one. It is right if it
/// guards against two splits that both see no key.
inline Tensor split_keys(const Call& c, bool guards_empty_splits) {
  constexpr std::int64_t kSplit = 256;
  const Tensor scores = scores_of(c);
  const Tensor values = every_head(c.problem, c.v);
  Tensor output;
  Tensor sums;
  for (std::int64_t first = 0; first < scores.size(3); first += kSplit) {
    const Tensor split = scores.slice(3, first, first + kSplit);
    const Tensor own = at::_safe_softmax(split, 3).matmul(values.slice(2, first, first + kSplit));
    const Tensor own_sums = split.logsumexp(3, true);
    if (first == 0) {
      output = own;
      sums = own_sums;
      continue;
    }
    const Tensor share = (own_sums - sums).sigmoid();
    output = output.lerp(own, guards_empty_splits ? share.nan_to_num(0) : share);
    sums = sums.logaddexp(own_sums);
  }
  return output.to(c.q.scalar_type());
}

inline Tensor in_half(const Tensor& values) { return values.to(at::kHalf).to(at::kFloat); }

/// Infinite where fp16 would be, and not rounded elsewhere.
inline Tensor in_half_range(const Tensor& values) {
  const Tensor rounded = in_half(values);
  return at::where(rounded.isinf(), rounded, values);
}

/// The first check that the kernel fails, or "none", in the suite's cases of this dtype that have
/// `where` in their line.
inline std::string failed_check(const Kernel& kernel, at::ScalarType dtype,
                                const std::string& where, std::uint64_t seed) {
  namespace inside = torchlap::attention::detail;
  const ConformanceOptions options{.support = {.dtypes = {dtype}}, .seed = seed};
  for (const auto& [spec, row] :
       inside::suite_of(kernel.layouts.front(), options, kernel.features)) {
    if (spec.dtype == dtype && inside::to_line(spec).find(where) != std::string::npos) {
      try {
        if (const auto failure = inside::run_case(kernel, spec, options, false).failure) {
          return failure->check;
        }
      } catch (const torchlap::Unsupported&) {
        continue;
      }
    }
  }
  return "none";
}

}  // namespace faulty
