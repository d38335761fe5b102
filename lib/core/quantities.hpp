#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Numbers as people read them, the same in every locale.
namespace torchlap::detail {

/// Four significant digits, and a k, M, G or T from a million up.
std::string format_number(double value);
/// "12.35 ms".
std::string format_seconds(double seconds);
/// "1.500 MiB".
std::string format_bytes(double bytes);
/// By a metric's unit. A rate in "1/s" is a bare number, since its title says what is counted.
std::string format_quantity(double value, std::string_view unit);
/// "1 case", "2 cases".
std::string format_count(std::int64_t count, std::string_view noun);

}  // namespace torchlap::detail
