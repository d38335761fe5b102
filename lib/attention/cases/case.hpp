#pragma once

#include <array>

#include "attention/shapes.hpp"

// The one grammar of attention cases, for `conform --case`, case files and captures.
namespace torchlap::attention::detail {

inline constexpr std::int64_t kMaxCaseSize = std::int64_t{1} << 30U;
inline constexpr std::int64_t kMaxCaseBatch = 65'536;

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

// As a line spells them, in the order of their enums.
inline constexpr std::array kLayoutNames{"bhsd", "bshd", "varlen", "paged"};
inline constexpr std::array kCausalNames{"none", "top_left", "bottom_right"};
inline constexpr std::array kMaskPatternNames{"none", "left", "right", "middle", "random", "rows"};
inline constexpr std::array kMaskTypeNames{"bool", "additive", "bias"};
inline constexpr std::array kViewNames{"contiguous", "sliced", "transposed", "packed", "stepped"};
inline constexpr std::array kLogitNames{"normal", "large"};

/// What a line says, from which all of a case's tensors follow.
struct CaseSpec {
  /// Missing for the kernel's own.
  std::optional<Layout> layout;
  /// Missing for the study's, or fp32 in a test.
  std::optional<at::ScalarType> dtype;
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  /// Query heads for each key head.
  std::int64_t group = 1;
  /// The longest. A varlen or paged layout with no `lengths` draws those of the other sequences.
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
  /// The block size of a paged cache, or 0.
  std::int64_t page = 0;
  std::int64_t seed = 0;
  /// Each sequence's valid keys and queries, or empty where all are valid.
  Indices lengths;
  Indices q_lengths;

  std::int64_t keys_of(std::size_t sequence) const;
  std::int64_t queries_of(std::size_t sequence) const;
  bool has_lengths() const { return !lengths.empty() || !q_lengths.empty(); }
  /// Empties the lists that only repeat their defaults, so that equal cases get equal lines.
  void drop_implied_lengths();
  /// Whether it gives sizes, causality and a dtype, and nothing else. Any layout can hold that.
  bool is_plain() const;

  bool operator==(const CaseSpec&) const = default;
};

/// A line's words in lower case, with or without "attention" first. Throws InputError with the
/// cause alone; with `needs_sizes`, also if batch, heads, q, kv or dim is left out.
CaseSpec parse_spec(const std::vector<std::string>& words, bool needs_sizes);
std::int64_t parse_case_number(std::string_view name, std::string_view text, std::int64_t min,
                               std::int64_t max = kMaxCaseSize);
/// What a real call has of a plain case. A mask becomes each sequence's count of keys.
CaseSpec captured_spec(const Problem& problem);

// Both read back as the same case. Stored results and users' tests hold them, so they cannot
// change.
/// The case's name in a sweep or a capture: "attention batch=2 ...".
std::string workload_name(const CaseSpec& spec);
/// As conformance prints a case that has its layout and dtype: "layout=bhsd dtype=fp32 ...".
std::string to_line(const CaseSpec& spec);

}  // namespace torchlap::attention::detail
