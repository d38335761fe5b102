#pragma once

#include <array>
#include <string>
#include <vector>

#include <algorithm>
#include "torchlap/attention/kernel.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::attention::detail {

using Indices = std::vector<std::int64_t>;

/// In the order of the enums.
inline constexpr std::array kLayoutNames{"bhsd", "bshd", "varlen", "paged"};
inline constexpr std::array kCausalNames{"none", "top_left", "bottom_right"};

inline bool is_dense(Layout layout) { return layout == Layout::bhsd || layout == Layout::bshd; }
inline std::int64_t value_dim_of(const Problem& problem) {
  return problem.value_dim.value_or(problem.head_dim);
}
/// Where a dense query and its output have their rows.
inline std::int64_t query_axis(const Problem& dense) {
  return dense.layout == Layout::bhsd ? 2 : 1;
}
inline std::int64_t length_at(const Indices& offsets, std::int64_t sequence) {
  return offsets[sequence + 1] - offsets[sequence];
}
/// Whether a two-sided window has no limit on its right.
inline bool sees_all_ahead(const Problem& problem) {
  return problem.ahead >= std::max(problem.q_length, problem.kv_length);
}
inline at::TensorOptions options_of(const Problem& problem) {
  return at::TensorOptions(problem.device).dtype(problem.dtype);
}

double scale_of(const Problem& problem);
std::string layout_name(Layout layout);
/// "bhsd fp32 batch=2 heads=8 ...", for messages.
std::string describe(const Problem& problem);

/// The sizes of a query or an output whose heads have `dim` elements.
at::DimVector query_sizes(const Problem& problem, std::int64_t dim);
/// Those of a query without its last dimension.
at::DimVector log_sum_exp_sizes(const Problem& problem);
/// The sizes of keys or values. Only a paged problem has `blocks`.
at::DimVector key_sizes(const Problem& problem, std::int64_t dim, std::int64_t blocks);

/// Throws InputError if the problem contradicts itself.
void validate(const Problem& problem);
/// Throws InputError unless the tensors are those that the problem describes.
void validate(const Problem& problem, const at::Tensor& query, const at::Tensor& key,
              const at::Tensor& value);

/// Throws Unsupported if the problem needs a feature that the kernel does not claim.
void require_features(const Kernel& kernel, const Problem& problem);
/// Copies into a `log_sum_exp`, or a view of one. Only one that asks for a gradient passes it back.
void write_log_sum_exp(const at::Tensor& target, const at::Tensor& sums);
/// Fills `log_sum_exp`, if there is one, as if no query saw a key.
void reset_log_sum_exp(const Problem& problem);

/// The problem in another layout, without its masks, offsets, block table and `log_sum_exp`.
Problem bare(const Problem& problem, Layout layout);
/// Takes causality and the window away.
void drop_reach(Problem& problem);
/// One sequence of a varlen or paged problem, as a BHSD batch of one.
Problem sequence_of(const Problem& problem, std::int64_t sequence);

/// Query `row` sees keys from `first` up to `last`, which is left out, as far as causality and the
/// window go.
struct KeyRange {
  std::int64_t first;
  std::int64_t last;
};
KeyRange keys_in_reach(const Problem& dense, std::int64_t row);

/// Varlen and paged: where each key is among the tokens, or among all the blocks' slots.
Indices key_slots(const Problem& problem);
/// The same, but whole pages before a window repeat its first key: an engine may have freed them.
Indices slots_to_gather(const Problem& problem);
/// The values as a tensor on the device. It does not wait for the device.
at::Tensor upload(const Indices& values, at::Device device, at::ScalarType dtype = at::kLong);

}  // namespace torchlap::attention::detail
