#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>
#include <utility>

#include "core/json.hpp"
#include "core/unicode.hpp"

namespace torchlap::detail {

/// A whole number from `least` up. nlohmann's own conversion drops a fraction in silence, and is
/// undefined for a number out of range. Throws InputError.
template <class Integer = std::int64_t>
Integer json_count(const Json& value, std::string_view name, Integer least = 0) {
  const auto fits = [&](auto number) {
    return std::in_range<Integer>(number) && std::cmp_greater_equal(number, least);
  };
  if (!value.is_number_integer() ||
      !(value.is_number_unsigned() ? fits(value.get<std::uint64_t>())
                                   : fits(value.get<std::int64_t>()))) {
    throw InputError(fmt::format("\"{}\" has {}, and needs a whole number from {}", name,
                                 shorten(dump_json(value), 40), least));
  }
  return value.get<Integer>();
}

}  // namespace torchlap::detail
