#pragma once

namespace torchlap::detail {

// The values of `BreakdownRow::kind`.
inline constexpr const char* kLinearKind = "linear layers";
inline constexpr const char* kAttentionKind = "attention";
inline constexpr const char* kConvolutionKind = "convolutions";

/// Stands as an operator for the time in which only other threads ran operators.
inline constexpr const char* kOtherThreads = "(while other threads work)";

}  // namespace torchlap::detail
