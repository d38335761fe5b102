#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchlap/export.hpp"

// Tables as spreadsheets and pandas save them. Each function takes decoded text.
namespace torchlap::detail {

struct CsvRecord {
  /// The line on which the record begins, from 1.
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
  /// The most records to read. A quote that is not closed then ends the list, with no error.
  std::optional<std::size_t> max_records{};
};

/// The records of decoded text that have a value, without the spaces around their fields. They
/// point into `text`. Throws InputError with the source and line for a quote that is not closed.
TORCHLAP_API std::vector<CsvRecord> read_csv(std::string_view text, char separator,
                                             const std::string& source,
                                             const CsvOptions& options = {});

/// The separator of a table with one column. No text holds it.
inline constexpr char kNoSeparator = '\0';

/// The first rows of a table, as one separator splits them.
struct CsvSample {
  char separator = ',';
  /// Without empty rows, and without Excel's first line "sep=;".
  std::vector<CsvRecord> rows;
};

/// A sample for each separator that a table may have: the comma, the semicolon, the tab and `|`.
TORCHLAP_API std::vector<CsvSample> sample_csv(std::string_view text);

/// The rows that begin after `line` and are not empty, with their fields trimmed. Throws InputError
/// with the source and line for a quote out of place.
TORCHLAP_API std::vector<CsvRecord> read_csv_rows(std::string_view text, char separator,
                                                  std::size_t line, const std::string& source);

/// A column's name as it is compared: " Run Name" gives "run_name".
TORCHLAP_API std::string column_key(std::string_view name);

}  // namespace torchlap::detail
