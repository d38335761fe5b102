#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/csv_records.hpp"

#include "torchlap/export.hpp"

// Tables as spreadsheets and pandas save them. Each function takes decoded text.
namespace torchlap::detail {

/// The separator of a table with one column. No text holds it.
inline constexpr char kNoSeparator = '\0';

/// The separator that Excel's first line "sep=;" states.
TORCHLAP_API std::optional<char> stated_separator(std::string_view text);
/// That one, or else all that a table may have.
TORCHLAP_API std::string possible_separators(std::string_view text);

/// A column's name as it is compared: " Run Name" gives "run_name".
TORCHLAP_API std::string column_key(std::string_view name);

struct CsvHeader {
  char separator = ',';
  CsvRecord record;
};

/// The row that names the columns, below any title. It has a field whose `column_key` is known.
TORCHLAP_API std::optional<CsvHeader> find_csv_header(
    std::string_view text, const std::function<bool(const std::string&)>& is_known);

/// The records that begin after `line`, with their fields trimmed. Throws InputError with the
/// source and line for a quote out of place.
TORCHLAP_API std::vector<CsvRecord> read_csv_rows(std::string_view text, char separator,
                                                  std::size_t line, const std::string& source);

/// How many fields are not empty.
TORCHLAP_API std::size_t count_values(const CsvRecord& record);

}  // namespace torchlap::detail
