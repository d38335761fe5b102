#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/core/params.hpp"

#include "torchlap/export.hpp"

namespace torchlap::detail {

/// Keeps the order of keys, for files that people read. A lookup is linear in the object's size.
using Json = nlohmann::ordered_json;
/// For objects with very many keys, such as a vocabulary.
using SortedJson = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;

/// Throws InputError with the source, line and cause. `line` is that of the text's start.
template <class Document = Json>
TORCHLAP_API Document parse_json(std::string_view text, const std::string& source,
                                 std::size_t line = 1);
template <class Document = Json>
TORCHLAP_API Document read_json(const std::filesystem::path& path);

/// As parse_json, for what other tools wrote: Python and Google Benchmark write NaN and Infinity,
/// which JSON lacks. They are read as null.
Json parse_foreign_json(std::string_view text, const std::string& source);

/// Broken UTF-8 is replaced, so any bytes can be written. A negative indent gives one line.
TORCHLAP_API std::string dump_json(const Json& value, int indent = -1);

/// nlohmann's message without its error code.
TORCHLAP_API std::string json_error_text(const std::exception& error);

/// Runs `read`, and turns a missing key or a wrong type into an InputError that names the source.
template <class Read>
auto reading_json(const std::string& source, const Read& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    throw InputError(source + ": " + json_error_text(error));
  }
}

/// Throws InputError unless the document's "format" is one that this release reads.
TORCHLAP_API void require_format(const Json& document, int newest, const std::string& source,
                                 std::string_view kind);

TORCHLAP_API Json to_json(const Params& params);
TORCHLAP_API Params params_from_json(const Json& object);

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
