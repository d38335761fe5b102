#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "core/csv_records.hpp"

#include "torchlap/export.hpp"

// Tables as spreadsheets and pandas save them. Each function takes decoded text.
namespace torchlap::detail {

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
