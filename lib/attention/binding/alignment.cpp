#include "attention/binding/alignment.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cmath>

#include "timing/device_ops.hpp"

namespace torchlap::attention::detail {
namespace {

constexpr std::int64_t kTestQueries = 128;
constexpr std::int64_t kTestKeys = 256;
constexpr std::int64_t kFirstValue = 64;

/// With equal scores and values that count up, it is the mean of those that the first query sees.
double first_output(const Kernel& kernel, Causal stated, const Problem& like) {
  const bool dense = is_dense(kernel.layouts.front());
  Problem problem{.layout = dense ? Layout::bshd : Layout::varlen,
                  .device = like.device,
                  .dtype = like.dtype,
                  .q_length = kTestQueries,
                  .kv_length = kTestKeys,
                  .head_dim = like.head_dim,
                  .causal = stated,
                  .params = like.params};
  if (!dense) {
    problem.q_offsets = {0, kTestQueries};
    problem.kv_offsets = {0, kTestKeys};
  }
  const at::Tensor q = at::zeros(query_sizes(problem, like.head_dim), options_of(like));
  const at::Tensor k = at::zeros(key_sizes(problem, like.head_dim, 0), options_of(like));
  const at::Tensor values = at::arange(kFirstValue, kFirstValue + kTestKeys, options_of(like));
  return plan(kernel, problem)(q, k, k + values.view({kTestKeys, 1, 1}))
      .flatten()[0]
      .item<double>();
}

Causal other_alignment(Causal align) {
  return align == Causal::top_left ? Causal::bottom_right : Causal::top_left;
}

bool has_other_alignment(const Kernel& kernel, Causal stated, const Problem& like) {
  // Far more than a lossy kernel's error, and far less than the two results differ by.
  constexpr double kMaxDistance = 8;
  const std::int64_t last_seen = stated == Causal::top_left ? kTestKeys - kTestQueries : 0;
  const double other = kFirstValue + static_cast<double>(last_seen) / 2;
  try {
    return std::abs(first_output(kernel, stated, like) - other) < kMaxDistance;
  } catch (const std::exception&) {
    return false;  // some kernels are causal only with equal lengths
  }
}

}  // namespace

void AlignmentTest::require(const Kernel& kernel, Causal stated, const Problem& like) {
  const std::scoped_lock lock(mutex_);
  const std::tuple key{kernel.layouts.front(), stated, like.device.type(), like.dtype,
                       like.head_dim};
  if (!wrong_.contains(key)) {
    if (torchlap::detail::ops_for(like.device).is_capturing()) {  // nothing can be read yet
      return;
    }
    wrong_[key] = has_other_alignment(kernel, stated, like);
  }
  if (wrong_.at(key)) {
    throw Error(fmt::format("align={} is wrong: the causal flag of {} means align={}",
                            kCausalNames.at(static_cast<std::size_t>(stated)), kernel.name,
                            kCausalNames.at(static_cast<std::size_t>(other_alignment(stated)))));
  }
}

}  // namespace torchlap::attention::detail
