#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "attention/cases/case.hpp"
#include "torchlap/core/workload.hpp"

// Case lines as values.
namespace torchlap::detail {

inline constexpr std::size_t kMaxCases = 100'000;
/// Of a file's lines once their lists are expanded.
inline constexpr std::size_t kMaxExpandedBytes = std::size_t{64} << 20U;

using attention::detail::CaseSpec;
using attention::detail::kMaxCaseBatch;
using attention::detail::kMaxCaseSize;
using attention::detail::parse_case_number;
using attention::detail::saved_call_spec;
using Sizes = std::vector<std::int64_t>;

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

using Case = std::variant<CaseSpec, ConvolutionCase>;

/// A line's words in lower case. Throws InputError with the cause alone.
ConvolutionCase parse_convolution(const std::vector<std::string>& words);
bool is_convolution_name(std::string_view word);

/// Equal for lines that describe the same work.
std::string case_identity(const ConvolutionCase& convolution);

/// One line with no lists in it. Throws InputError.
Case parse_case(std::string_view line);
/// A whole file's bytes. A saved call's path counts from the folder of `source`. Throws InputError
/// with `source`, the line and the cause.
std::vector<Workload> parse_cases(std::string_view bytes, const std::string& source);

}  // namespace torchlap::detail
