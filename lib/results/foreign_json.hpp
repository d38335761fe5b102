#pragma once

#include <string>
#include <string_view>

#include "core/json.hpp"

namespace torchlap::detail {

/// As parse_json, for what other tools wrote: Python and Google Benchmark write NaN and Infinity,
/// which JSON lacks. They are read as null.
Json parse_foreign_json(std::string_view text, const std::string& source);

}  // namespace torchlap::detail
