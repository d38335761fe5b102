#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap::detail {

TORCHLAP_API std::string_view trim(std::string_view text);
TORCHLAP_API std::string lowercase(std::string_view text);
/// Splits at every separator, keeping empty parts.
TORCHLAP_API std::vector<std::string> split(std::string_view text, char separator);
/// Splits at runs of white space.
TORCHLAP_API std::vector<std::string> words(std::string_view text);
TORCHLAP_API std::string join(const std::vector<std::string>& parts, std::string_view separator);
TORCHLAP_API std::string_view first_line(std::string_view text);

// Each of these takes the whole text or nothing, in any locale.
TORCHLAP_API std::optional<std::int64_t> parse_integer(std::string_view text);
TORCHLAP_API std::optional<double> parse_real(std::string_view text);
TORCHLAP_API std::optional<bool> parse_bool(std::string_view text);

/// A hash that is the same in every build, for seeds and stored ids (FNV-1a).
TORCHLAP_API std::uint64_t stable_hash(std::string_view text);

/// The variable's value, or "" when it is not set.
TORCHLAP_API std::string environment_variable(const char* name);

}  // namespace torchlap::detail
