#pragma once

#include <array>
#include <span>

#include <algorithm>
#include "attention/shapes.hpp"

// The one grammar of attention cases, for `conform --case`, case files and captures.
namespace torchlap::attention::detail {

inline constexpr std::int64_t kMaxCaseSize = std::int64_t{1} << 30U;
inline constexpr std::int64_t kMaxCaseBatch = 65'536;

/// Which keys a mask hides.
enum class MaskPattern : std::uint8_t {
  none,
  left,
  right,
  middle,
  random,
  rows,       ///< As `random`, and all keys from some queries.
  documents,  ///< All but a block on the diagonal.
  sparse,     ///< All but one or a few for each query.
  /// Those in `padding`. With a row for each query, the mask also holds causality and the window,
  /// and the kernel is not told of them.
  given,
};
enum class MaskType : std::uint8_t {
  boolean,
  additive,    ///< 0 and -inf.
  bias,        ///< Random values and -inf.
  lowest,      ///< 0 and the dtype's lowest value.
  large_bias,  ///< A bias whose rows are far from 0.
};
/// How a tensor beside the inputs lies in memory. `expanded` has a stride of 0 where a mask would
/// be broadcast, and throughout a gradient.
enum class SideView : std::uint8_t { contiguous, sliced, transposed, expanded, stepped, unaligned };
/// How an input lies in memory.
enum class View : std::uint8_t {
  contiguous,
  sliced,      ///< A corner of a tensor that is larger in every dimension.
  transposed,  ///< Heads and tokens swapped.
  packed,      ///< Query, key and value side by side in each token, as a fused projection gives.
  stepped,     ///< Every second element of each head.
  cache,       ///< Keys and values are the first tokens of longer tensors.
  expanded_heads,  ///< Keys and values have a stride of 0 between heads.
  expanded_batch,  ///< The same between the sequences of a dense layout.
  unaligned,       ///< Contiguous, from one element past an aligned address.
  far,             ///< As `packed`, with tokens so far apart that offsets pass 2^32.
  columns,         ///< The last two dimensions swapped.
  interleaved,     ///< Tokens before heads, each the second half of one twice as wide.
};
/// What the queries and keys make of the scores.
enum class Logits : std::uint8_t {
  normal,
  large,          ///< About +180 or -180.
  huge_products,  ///< Past fp16's range before the scale.
  huge,           ///< Past fp16's range after it too.
  peaked,         ///< A few keys are ten times as long as the others.
  rising,         ///< From far below 0 at the first key up to 0, at a rate for each query.
  falling,
  diagonal,  ///< Each query matches its own key and the next, where the two have one shape.
};
/// What the inputs hold.
enum class Values : std::uint8_t {
  normal,
  huge,          ///< Values past fp16's range, or near its end in fp16.
  huge_queries,  ///< With keys that are as tiny, so that the scores stay normal.
  huge_keys,
  tiny,
  offset,    ///< Keys and values with a mean far from 0, and nearly equal weights.
  outliers,  ///< In single values, and in one channel of the queries and one of the keys.
  zeros,
  sparse,  ///< Some tokens and channels are zeros.
  constant,
  growing,  ///< Values that grow along the keys, so that all causal outputs are of one size.
};

// As a line spells them, in the order of their enums.
inline constexpr std::array kMaskPatternNames{"none", "left",      "right",  "middle", "random",
                                              "rows", "documents", "sparse", "given"};
inline constexpr std::array kMaskTypeNames{"bool", "additive", "bias", "lowest", "large_bias"};
inline constexpr std::array kSideViewNames{"contiguous", "sliced",  "transposed",
                                           "expanded",   "stepped", "unaligned"};
inline constexpr std::array kViewNames{"contiguous", "sliced", "transposed",     "packed",
                                       "stepped",    "cache",  "expanded_heads", "expanded_batch",
                                       "unaligned",  "far",    "columns",        "interleaved"};
inline constexpr std::array kLogitNames{"normal", "large",  "huge_products", "huge",
                                        "peaked", "rising", "falling",       "diagonal"};
inline constexpr std::array kValueNames{"normal", "huge",     "huge_queries", "huge_keys",
                                        "tiny",   "offset",   "outliers",     "zeros",
                                        "sparse", "constant", "growing"};

/// The tokens from `first` to `last`, both included.
struct TokenRange {
  std::int64_t first;
  std::int64_t last;

  bool operator==(const TokenRange&) const = default;
};
/// For each sequence, the tokens that are padding. Empty where no sequence has any.
using PaddedRanges = std::vector<std::vector<TokenRange>>;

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
  std::optional<std::int64_t> ahead;
  std::optional<double> scale;
  double softcap = 0;
  bool sinks = false;
  bool log_sum_exp = false;
  MaskPattern mask = MaskPattern::none;
  MaskType mask_type = MaskType::boolean;
  /// "bhqk", with a 1 for each dimension that is broadcast.
  std::string mask_shape = "b11k";
  SideView mask_view = SideView::contiguous;
  /// The query's, and the others' unless they have their own.
  View view = View::contiguous;
  std::optional<View> key_view;
  /// Missing for the keys'.
  std::optional<View> value_view;
  /// Of the block table. Only `stepped` also moves the offsets and lengths.
  SideView index_view = SideView::contiguous;
  /// Of the sinks and the log-sum-exp.
  SideView feature_view = SideView::contiguous;
  /// Of the outputs' incoming gradients.
  SideView gradient_view = SideView::contiguous;
  /// Whether the pages before a window hold NaN.
  bool freed_pages = false;
  Logits logits = Logits::normal;
  Values values = Values::normal;
  /// The block size of a paged cache, or 0.
  std::int64_t page = 0;
  std::int64_t seed = 0;
  /// Each sequence's valid keys and queries, or empty where all are valid.
  Indices lengths;
  Indices q_lengths;
  /// Of the keys and of the queries, where the mask is `given`.
  PaddedRanges padding;
  PaddedRanges q_padding;
  /// A saved call, whose tensors these are. The other fields then only describe it.
  std::string file;

  std::int64_t keys_of(std::size_t sequence) const;
  std::int64_t queries_of(std::size_t sequence) const;
  /// Of the query, the keys and the values.
  std::array<View, 3> views() const {
    return {view, key_view.value_or(view), value_view.value_or(key_view.value_or(view))};
  }
  bool has_view(View wanted) const { return std::ranges::count(views(), wanted) > 0; }
  bool has_lengths() const { return !lengths.empty() || !q_lengths.empty(); }
  /// Empties the lists that only repeat their defaults, so that equal cases get equal lines.
  void drop_implied_lengths();
  /// Whether it gives sizes, causality and a dtype, and nothing else. Any layout can hold that.
  bool is_plain() const;
  bool has_normal_inputs() const { return logits == Logits::normal && values == Values::normal; }
  /// The others have gradients that cancel to nothing, or pass the dtype's range.
  bool has_mild_inputs() const {
    return values == Values::normal && (logits == Logits::normal || logits == Logits::large);
  }

  // Counts, in a type that cannot overflow.
  double scores() const;
  /// Of the query, key and value together.
  double input_elements() const;
  double mask_elements() const;

  bool operator==(const CaseSpec&) const = default;
};

/// A line's words in lower case, with or without "attention" first. Throws InputError with the
/// cause alone; with `needs_sizes`, also if batch, heads, q, kv or dim is left out.
CaseSpec parse_spec(const std::vector<std::string>& words, bool needs_sizes);
/// The case of a line that is the path of a saved call. The file is not opened.
std::optional<CaseSpec> saved_call_spec(std::string_view line);
std::int64_t parse_case_number(std::string_view name, std::string_view text, std::int64_t min,
                               std::int64_t max = kMaxCaseSize);
/// Where `text` is among `choices`.
std::size_t parse_case_choice(std::string_view name, std::string_view text,
                              std::span<const char* const> choices);

// Both read back as the same case. Stored results and users' tests hold them, so they cannot
// change.
/// The case's name in a sweep or a capture: "attention batch=2 ...".
std::string workload_name(const CaseSpec& spec);
/// As conformance prints a case that has its layout and dtype: "layout=bhsd dtype=fp32 ...".
std::string to_line(const CaseSpec& spec);

}  // namespace torchlap::attention::detail
