#pragma once

#include "attention/shapes.hpp"
#include "torchlap/attention/conformance.hpp"

namespace torchlap::attention::detail {

/// Which keys a mask hides. `rows` also hides all of them from some queries.
enum class MaskPattern : std::uint8_t { none, left, right, middle, random, rows };
/// `additive` holds 0 and -inf. `bias` has random values in place of the zeros.
enum class MaskType : std::uint8_t { boolean, additive, bias };
/// How the inputs lie in memory.
enum class View : std::uint8_t {
  contiguous,
  sliced,      ///< A corner of a tensor that is larger in every dimension.
  transposed,  ///< Heads and tokens swapped.
  packed,      ///< Query, key and value side by side in each token, as a fused projection gives.
  stepped,     ///< Every second element of each head.
};

/// A conformance case, from which all its tensors follow.
struct Spec {
  Layout layout = Layout::bhsd;
  at::ScalarType dtype = at::kFloat;
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  /// Query heads for each key head.
  std::int64_t group = 1;
  /// Varlen and paged: those of one sequence. The others are no longer, and may be empty.
  std::int64_t q = 1;
  std::int64_t kv = 1;
  std::int64_t dim = 64;
  /// 0 for `dim`.
  std::int64_t value_dim = 0;
  Causal causal = Causal::none;
  std::int64_t window = 0;
  /// 0 for the default.
  double scale = 0;
  MaskPattern mask = MaskPattern::none;
  MaskType mask_type = MaskType::boolean;
  /// "bhqk", with a 1 for each dimension that is broadcast.
  std::string mask_shape = "b11k";
  View view = View::contiguous;
  bool large_logits = false;
  std::int64_t page = 16;
  std::int64_t seed = 0;

  bool operator==(const Spec&) const = default;
};

/// "name=value" for each field that matters.
std::string to_line(const Spec& spec);
/// Throws InputError.
Spec parse_spec(const std::string& line);

/// The seeded suite: each feature alone, then random mixtures.
std::vector<Spec> suite_of(Layout layout, const ConformanceOptions& options);
/// Each way of making a case one step simpler.
std::vector<Spec> simpler_specs(const Spec& spec);
/// The feature that the case needs and the kernel does not claim.
std::optional<std::string> unclaimed_feature(const Spec& spec, const Support& support);

}  // namespace torchlap::attention::detail
