#pragma once

#include "attention/shapes.hpp"

// Everything here takes dense problems, unless it says otherwise.
namespace torchlap::attention::detail {

/// Bool: the keys that a bool or additive mask leaves in. Models hide a key with -inf, -1e9 or the
/// dtype's lowest value.
at::Tensor keys_left_in(const at::Tensor& mask);
/// Whether a mask changes any result. For one on a device, this waits for the device.
bool has_effect(const at::Tensor& mask);
/// An additive mask: one of `dtype` for a bool mask, or else the mask itself.
at::Tensor additive(const at::Tensor& mask, at::ScalarType dtype);

/// The mask with four dimensions, and a size of 1 where it was only expanded over the batch, the
/// heads or the queries.
at::Tensor compact_mask(at::Tensor mask);

/// Whether causality and the window hide any key.
bool limits_reach(const Problem& problem);
/// Whether `is_causal` of scaled_dot_product_attention hides the same keys as they do.
bool is_top_left(const Problem& problem);
/// Bool [1, 1, q, kv]: what causality and the window leave in.
at::Tensor reach_mask(const Problem& problem, at::Device device);

/// The problem's own mask on its device. Undefined if there is none, or if one on the CPU has no
/// effect.
at::Tensor mask_on_device(const Problem& problem);
/// The row of a bias as CUDA's kernels want it stored, in elements.
inline std::int64_t aligned_row(std::int64_t keys) { return (keys + 15) / 16 * 16; }
/// [batch, heads, q, kv] in the query's dtype, with aligned rows. Broadcast dimensions stay so.
std::optional<at::Tensor> aligned_bias(const Problem& problem, const at::Tensor& mask,
                                       std::int64_t heads);
/// A decoding step's bool mask on the CPU, with causality and the window, as a bias with aligned
/// rows on the device. It costs one copy and no launch. Undefined for any other problem, and if
/// some query sees no key.
at::Tensor decoding_bias(const Problem& problem);
/// `mask`, which may be undefined, with causality and the window folded into it.
at::Tensor with_reach(const Problem& problem, const at::Tensor& mask);

/// The problem of these queries alone, with their causal limits and windows in its mask. `rows` are
/// on the CPU.
Problem problem_of_rows(const Problem& problem, const at::Tensor& rows);

/// Whether some query sees no key, in any layout.
bool has_empty_rows(const Problem& problem);

/// What scaled_dot_product_attention takes: a mask, or `is_causal`, or neither.
struct SdpaMask {
  std::optional<at::Tensor> mask;
  bool is_causal = false;
};
SdpaMask sdpa_mask(const Problem& problem, const at::Tensor& mask);

}  // namespace torchlap::attention::detail
