#pragma once

#include <cstdint>
#include <string_view>

namespace torchlap::attention::detail {

/// What a package does with the log-sum-exp that an attention operator returns.
enum class LogSumExpUse : std::uint8_t { unread, read, unknown };

/// From the C++ that AOTInductor generated, for all its calls of the function `entry`. A call gives
/// no sign of it, since it asks for every result whether or not it reads it.
LogSumExpUse log_sum_exp_use(std::string_view source, std::string_view entry);

/// Whether that C++ computes attention itself: FlexAttention, or a softmax and batched products.
bool compiles_attention(std::string_view source);

}  // namespace torchlap::attention::detail
