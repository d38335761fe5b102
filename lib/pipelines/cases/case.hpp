#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "torchlap/core/workload.hpp"

// Case lines as values. No libtorch here.
namespace torchlap::detail {

inline constexpr std::size_t kMaxCases = 100'000;
/// Of a file's lines once their lists are expanded.
inline constexpr std::size_t kMaxExpandedBytes = std::size_t{64} << 20U;
inline constexpr std::int64_t kMaxCaseSize = std::int64_t{1} << 30U;
inline constexpr std::int64_t kMaxCaseBatch = 65'536;

using Sizes = std::vector<std::int64_t>;

struct AttentionCase {
  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t q = 0;
  std::int64_t kv = 0;
  std::int64_t dim = 0;
  /// "", "top_left" or "bottom_right".
  std::string causal{};
  /// Empty for the study's.
  std::string dtype{};
  /// Each sequence's valid keys and queries, or empty where all are valid.
  Sizes lengths{};
  Sizes q_lengths{};
  /// The block size of a paged cache, or 0.
  std::int64_t page = 0;

  std::int64_t keys_of(std::size_t sequence) const;
  std::int64_t queries_of(std::size_t sequence) const;
};

enum class Direction : std::uint8_t { forward, backward_data, backward_weight };

/// A split-K of -1 or "all".
inline constexpr std::int64_t kSearchSplitK = -1;

struct ConvolutionCase {
  Direction direction = Direction::forward;
  /// Empty where ATen has no equivalent of `dtype_code`.
  std::string dtype{};
  std::int64_t dtype_code = 0;
  /// As ckProfiler names it, such as "NHWGC_GKYXC".
  std::string layout{};
  bool verify = true;
  std::int64_t groups = 1;
  std::int64_t batch = 1;
  /// In each group.
  std::int64_t out_channels = 1;
  std::int64_t in_channels = 1;
  Sizes filter{};
  Sizes input{};
  Sizes stride{};
  Sizes dilation{};
  Sizes left_pad{};
  Sizes right_pad{};
  std::int64_t split_k = 1;

  Sizes output() const;
  bool channels_last() const { return layout.find("HW") < layout.find('C'); }
  double flops() const;
};

using Case = std::variant<AttentionCase, ConvolutionCase>;

// These take a line's words in lower case, and throw InputError with the cause alone.
AttentionCase parse_attention(const std::vector<std::string>& words);
ConvolutionCase parse_convolution(const std::vector<std::string>& words);
bool is_convolution_name(std::string_view word);
std::int64_t parse_case_number(std::string_view name, std::string_view text, std::int64_t least,
                               std::int64_t most = kMaxCaseSize);

/// The one line of all that mean this case.
std::string case_line(const AttentionCase& attention);
/// Equal for lines that describe the same work.
std::string case_identity(const ConvolutionCase& convolution);

/// One line with no lists in it. Throws InputError.
Case parse_case(std::string_view line);
/// A whole file's bytes. Throws InputError with `source`, the line and the cause.
std::vector<Workload> parse_cases(std::string_view bytes, const std::string& source);

}  // namespace torchlap::detail
