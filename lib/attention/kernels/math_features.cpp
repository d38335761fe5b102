#include <ATen/ATen.h>

#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"

namespace torchlap::attention::detail {

Attend plan_math_with_features(const Problem& bhsd) {
  const at::ScalarType wide = bhsd.dtype == at::kDouble ? at::kDouble : at::kFloat;
  const at::Tensor mask = with_reach(bhsd, mask_on_device(bhsd));
  return [bhsd, wide, bias = mask.defined() ? additive(mask, wide).to(wide) : mask](
             const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    // A group's heads are further rows of one head, so that nothing is repeated for them.
    const auto grouped_product = [&](const at::Tensor& rows, const at::Tensor& cache) {
      return rows.unflatten(1, {bhsd.kv_heads, -1})
          .flatten(2, 3)
          .matmul(cache.to(wide))
          .unflatten(2, {-1, bhsd.q_length})
          .flatten(1, 2);
    };
    at::Tensor scores = grouped_product(q.to(wide), k.mT()) * scale_of(bhsd);
    if (bhsd.softcap > 0) {
      scores = (scores / bhsd.softcap).tanh() * bhsd.softcap;
    }
    if (bias.defined()) {
      scores = scores + bias;
    }
    if (bhsd.sinks.defined()) {
      const at::Tensor sinks = bhsd.sinks.to(wide).view({1, -1, 1, 1});
      scores = at::cat({scores, sinks.expand({bhsd.batch, -1, bhsd.q_length, 1})}, 3);
    }
    if (bhsd.log_sum_exp.defined()) {
      write_log_sum_exp(bhsd.log_sum_exp, scores.logsumexp(3));
    }
    const at::Tensor weights = at::_safe_softmax(scores, 3).narrow(3, 0, bhsd.kv_length);
    return grouped_product(weights, v).to(bhsd.dtype);
  };
}

}  // namespace torchlap::attention::detail
