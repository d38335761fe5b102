#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace torchlap::detail {

struct CsvRecord {
  /// Where it begins, from 1.
  std::size_t line = 0;
  /// As it was written, without its line end.
  std::string_view text;
  std::vector<std::string> fields;
};

/// The records of decoded text, without blank lines. They point into `text`. Throws InputError with
/// the source and line for a quote that is not closed.
std::vector<CsvRecord> read_csv(std::string_view text, char separator, const std::string& source);

}  // namespace torchlap::detail
