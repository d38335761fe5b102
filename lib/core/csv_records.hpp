#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap::detail {

struct CsvRecord {
  /// Where it begins, from 1.
  std::size_t line = 0;
  /// As it was written, without its line end.
  std::string_view text;
  std::vector<std::string> fields;
};

/// How many fields are not empty.
TORCHLAP_API std::size_t count_values(const CsvRecord& record);

struct CsvOptions {
  /// False where a quote is a character like any other.
  bool quotes = true;
  /// Reads no more than so many. A quote that is not closed then ends the list, with no error.
  std::optional<std::size_t> max_records{};
};

/// The records of decoded text that have a value, without the spaces around their fields. They
/// point into `text`. Throws InputError with the source and line for a quote that is not closed.
TORCHLAP_API std::vector<CsvRecord> read_csv(std::string_view text, char separator,
                                             const std::string& source,
                                             const CsvOptions& options = {});

}  // namespace torchlap::detail
