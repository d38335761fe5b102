#include "attention/masks.hpp"

#include <ATen/ATen.h>

#include <limits>

#include "timing/device_ops.hpp"

namespace torchlap::attention {
namespace detail {
namespace {

constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

/// Query-key pairs that are attended, summed over the batch and averaged over the heads.
double attended_pairs(const Problem& dense) {
  if (dense.batch == 0 || dense.q_length == 0 || dense.kv_length == 0) {
    return 0;
  }
  Indices first(dense.q_length);
  Indices last(dense.q_length);
  double unmasked = 0;
  for (std::int64_t row = 0; row < dense.q_length; ++row) {
    const KeyRange reach = keys_in_reach(dense, row);
    first[row] = reach.first;
    last[row] = reach.last;
    unmasked += static_cast<double>(reach.last - reach.first);
  }
  if (!dense.mask.defined() && !dense.query_mask.defined()) {
    return unmasked * static_cast<double>(dense.batch);
  }

  const at::Tensor left_in =
      dense.mask.defined() ? keys_left_in(dense.mask.cpu()) : at::ones({1, 1, 1, 1}, at::kBool);
  // [batch, heads or 1, q, kv + 1]: how many keys are left in before each one.
  const at::Tensor before =
      at::constant_pad_nd(left_in.expand({-1, -1, -1, dense.kv_length}).cumsum(3, at::kInt), {1, 0})
          .expand({dense.batch, -1, dense.q_length, -1});
  const auto count_at = [&](const Indices& keys) {
    return before.gather(
        3, upload(keys, at::kCPU).view({1, 1, -1, 1}).expand({dense.batch, before.size(1), -1, 1}));
  };
  at::Tensor pairs = (count_at(last) - count_at(first)).to(at::kDouble).mean({1, 3});  // [batch, q]
  if (dense.query_mask.defined()) {
    pairs *= dense.query_mask.cpu();
  }
  return pairs.sum().item<double>();
}

}  // namespace

at::Tensor keys_left_in(const at::Tensor& mask) {
  if (mask.scalar_type() == at::kBool) {
    return mask;
  }
  // A little above -1e9, which bf16 rounds.
  return mask.le(mask.scalar_type() == at::kHalf ? -65504.0 : -0.99e9).logical_not();
}

at::Tensor compact_mask(at::Tensor mask) {
  while (mask.dim() < 4) {
    mask = mask.unsqueeze(0);
  }
  for (std::int64_t d = 0; d < 3; ++d) {
    if (mask.size(d) > 1 && mask.stride(d) == 0) {
      mask = mask.narrow(d, 0, 1);
    }
  }
  return mask;
}

bool has_effect(const at::Tensor& mask) {
  if (!mask.defined()) {
    return false;
  }
  if (mask.scalar_type() == at::kBool) {
    return !mask.all().item<bool>();
  }
  return mask.requires_grad() || mask.any().item<bool>();
}

at::Tensor additive(const at::Tensor& mask, at::ScalarType dtype) {
  if (mask.scalar_type() != at::kBool) {
    return mask;
  }
  return at::full(mask.sizes(), kHiddenScore, mask.options().dtype(dtype)).masked_fill_(mask, 0);
}

bool limits_reach(const Problem& problem) {
  return keys_in_reach(problem, 0).last < problem.kv_length ||
         keys_in_reach(problem, problem.q_length - 1).first > 0;
}

bool is_top_left(const Problem& problem) {
  const bool aligned =
      problem.causal == Causal::top_left ||
      (problem.causal == Causal::bottom_right && problem.q_length == problem.kv_length);
  return aligned && problem.ahead.value_or(0) == 0 &&
         keys_in_reach(problem, problem.q_length - 1).first == 0;
}

at::Tensor reach_mask(const Problem& problem, at::Device device) {
  const std::int64_t diagonal =
      problem.causal == Causal::bottom_right ? problem.kv_length - problem.q_length : 0;
  at::Tensor reach =
      at::ones({1, 1, problem.q_length, problem.kv_length}, at::device(device).dtype(at::kBool));
  if (problem.causal != Causal::none) {
    reach.tril_(diagonal + problem.ahead.value_or(0));
  }
  if (problem.window > 0) {
    reach.triu_(diagonal - problem.window + 1);
  }
  return reach;
}

at::Tensor mask_on_device(const Problem& problem) {
  const at::Tensor& mask = problem.mask;
  if (!mask.defined() || (mask.is_cpu() && !has_effect(mask))) {
    return {};
  }
  return mask.is_cpu() ? torchlap::detail::ops_for(problem.device).upload(mask, problem.device)
                       : mask.to(problem.device);
}

std::optional<at::Tensor> aligned_bias(const Problem& problem, const at::Tensor& mask,
                                       std::int64_t heads) {
  if (!mask.defined()) {
    return std::nullopt;
  }
  const std::int64_t keys = problem.kv_length;
  at::Tensor bias =
      at::zeros({mask.size(0), mask.size(1), mask.size(2), aligned_row(keys)}, options_of(problem))
          .narrow(3, 0, keys);
  bias.copy_(additive(mask, problem.dtype));
  return bias.expand({problem.batch, heads, problem.q_length, keys});
}

at::Tensor decoding_bias(const Problem& problem) {
  const at::Tensor& mask = problem.mask;
  if (problem.q_length != 1 || !mask.defined() || !mask.is_cpu() ||
      mask.scalar_type() != at::kBool || !has_effect(mask)) {
    return {};
  }
  Problem on_host = problem;
  on_host.device = at::kCPU;
  if (has_empty_rows(on_host)) {
    return {};
  }
  const at::Tensor seen = with_reach(on_host, mask).expand({-1, -1, -1, problem.kv_length});
  const at::Tensor rows = at::constant_pad_nd(
      additive(seen, problem.dtype), {0, aligned_row(problem.kv_length) - problem.kv_length});
  return torchlap::detail::ops_for(problem.device)
      .upload(rows.contiguous(), problem.device)
      .narrow(3, 0, problem.kv_length);
}

at::Tensor with_reach(const Problem& problem, const at::Tensor& mask) {
  if (!limits_reach(problem)) {
    return mask;
  }
  at::Tensor reach = reach_mask(problem, problem.device);
  if (!mask.defined()) {
    return reach;
  }
  return mask.scalar_type() == at::kBool ? mask.logical_and(reach)
                                         : at::where(reach, mask, kHiddenScore);
}

Problem problem_of_rows(const Problem& dense, const at::Tensor& rows) {
  Problem part = bare(dense, dense.layout);
  part.q_length = rows.numel();
  drop_reach(part);
  at::Tensor reach = at::zeros({1, 1, part.q_length, dense.kv_length}, at::kBool);
  for (std::int64_t i = 0; i < part.q_length; ++i) {
    const KeyRange keys = keys_in_reach(dense, rows[i].item<std::int64_t>());
    reach.select(2, i).slice(2, keys.first, keys.last).fill_(true);
  }
  part.mask = reach.to(dense.device);
  if (dense.mask.defined()) {
    const at::Tensor own =
        (dense.mask.size(2) == 1 ? dense.mask
                                 : dense.mask.index_select(2, rows.to(dense.mask.device())))
            .to(dense.device);
    part.mask =
        own.is_floating_point() ? at::where(part.mask, own, -INFINITY) : own.logical_and(part.mask);
  }
  if (dense.query_mask.defined()) {
    part.query_mask = dense.query_mask.cpu().index_select(1, rows);
  }
  return part;
}

bool has_empty_rows(const Problem& problem) {
  if (is_dense(problem.layout)) {
    const at::Tensor mask = with_reach(problem, mask_on_device(problem));
    return problem.q_length > 0 &&
           (problem.kv_length == 0 ||
            (mask.defined() && !keys_left_in(mask).any(3).all().item<bool>()));
  }
  for (std::int64_t i = 0; i < problem.batch; ++i) {
    if (has_empty_rows(sequence_of(problem, i))) {
      return true;
    }
  }
  return false;
}

SdpaMask sdpa_mask(const Problem& problem, const at::Tensor& mask) {
  if (!mask.defined() && is_top_left(problem)) {
    return {.is_causal = true};
  }
  const at::Tensor whole = with_reach(problem, mask);
  return whole.defined() ? SdpaMask{.mask = whole} : SdpaMask{};
}

}  // namespace detail

double flops(const Problem& problem) {
  detail::validate(problem);
  double pairs = 0;
  if (detail::is_dense(problem.layout)) {
    pairs = detail::attended_pairs(problem);
  } else {
    for (std::int64_t i = 0; i < problem.batch; ++i) {
      pairs += detail::attended_pairs(detail::sequence_of(problem, i));
    }
  }
  return 2 * pairs *
         static_cast<double>(problem.heads * (problem.head_dim + detail::value_dim_of(problem)));
}

}  // namespace torchlap::attention
