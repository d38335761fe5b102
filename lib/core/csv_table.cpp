#include "core/csv_table.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/strings.hpp"
#include "core/text_form.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

constexpr std::string_view kCsvSeparators = ",;\t|";
constexpr std::size_t kMaxRowsAboveHeader = 20;

bool has_blank_row_between(const CsvRecord& above, const CsvRecord& below) {
  return below.line > above.line + 1 + std::ranges::count(above.text, '\n');
}

/// Whether `rows[at]` begins a table. One below another full row is data that happens to hold a
/// column's name.
bool begins_table(const std::vector<CsvRecord>& rows, std::size_t at) {
  return at == 0 || count_values(rows[at - 1]) == 1 || rows[at - 1].text.starts_with('#') ||
         has_blank_row_between(rows[at - 1], rows[at]);
}

/// Whether `rows[at]`, such as a lone "Prompts", is a title, given that the next row has a column's
/// name too.
bool is_title_above_header(const std::vector<CsvRecord>& rows, std::size_t at) {
  const CsvRecord& next = rows[at + 1];
  const bool heads_columns =
      next.fields.size() > 1 &&
      (at + 2 == rows.size() || rows[at + 2].fields.size() == next.fields.size());
  return count_values(rows[at]) == 1 && !rows[at].fields.front().empty() &&
         (heads_columns || has_blank_row_between(rows[at], next));
}

std::optional<CsvRecord> header_with(std::string_view text, char separator,
                                     const std::function<bool(const std::string&)>& is_known) {
  std::vector<CsvRecord> rows =
      read_csv(text, separator, "", {.trim = true, .max_records = kMaxRowsAboveHeader + 1});
  std::erase_if(rows, [](const CsvRecord& row) {
    return count_values(row) == 0 || (row.line == 1 && stated_separator(row.text));
  });
  const auto names_column = [&](std::size_t at) {
    return at < rows.size() && std::ranges::any_of(rows[at].fields, is_known, column_key);
  };
  for (std::size_t at = 0; at < rows.size(); ++at) {
    if (names_column(at) && begins_table(rows, at)) {
      return rows[names_column(at + 1) && is_title_above_header(rows, at) ? at + 1 : at];
    }
  }
  return std::nullopt;
}

/// Where a field such as `"Stop" signs` begins. libcsv would read on to the next quote, and so join
/// columns and rows.
std::optional<std::size_t> find_stray_quote(std::string_view text, char separator) {
  constexpr auto kNone = std::string_view::npos;
  const std::string_view blank = separator == '\t' ? " " : " \t";
  const auto is_edge = [&](std::size_t at) {
    return at == kNone || text[at] == separator || text[at] == '\n';
  };
  for (std::size_t open = text.find('"'); open != kNone; open = text.find('"', open + 1)) {
    if (!is_edge(text.substr(0, open).find_last_not_of(blank))) {
      continue;
    }
    std::size_t close = text.find('"', open + 1);
    while (close != kNone && text.substr(close + 1).starts_with('"')) {
      close = text.find('"', close + 2);
    }
    if (close == kNone) {
      break;
    }
    if (!is_edge(text.find_first_not_of(blank, close + 1))) {
      return open;
    }
    open = close;
  }
  return std::nullopt;
}

}  // namespace

std::optional<char> stated_separator(std::string_view text) {
  const std::size_t start = text.starts_with('"') ? 1 : 0;
  const std::string line = lowercase(text.substr(start, 5));
  return line.size() == 5 && line.starts_with("sep=") &&
                 kCsvSeparators.find(line.back()) != std::string_view::npos
             ? std::optional(line.back())
             : std::nullopt;
}

std::string possible_separators(std::string_view text) {
  const auto stated = stated_separator(text);
  return stated ? std::string(1, *stated) : std::string(kCsvSeparators);
}

std::string column_key(std::string_view name) {
  std::string key = join(words(lowercase(plain_spaces(name))), "_");
  std::ranges::replace(key, '-', '_');
  return key;
}

std::size_t count_values(const CsvRecord& record) {
  return std::ranges::count_if(record.fields,
                               [](const std::string& field) { return !trim(field).empty(); });
}

std::optional<CsvHeader> find_csv_header(std::string_view text,
                                         const std::function<bool(const std::string&)>& is_known) {
  // Under the wrong separator a title may pass for a header of one column, or a later row for one.
  const auto rank = [](const CsvRecord& header) {
    return std::pair(header.fields.size() == 1, header.line);
  };
  std::optional<CsvHeader> best;
  for (const char separator : possible_separators(text)) {
    std::optional<CsvRecord> header = header_with(text, separator, is_known);
    if (header && (!best || rank(*header) < rank(best->record))) {
      best = CsvHeader{separator, std::move(*header)};
    }
  }
  return best;
}

std::vector<CsvRecord> read_csv_rows(std::string_view text, char separator, std::size_t line,
                                     const std::string& source) {
  // Scripts join fields with tabs, or write one a line, and quote nothing.
  const auto stray = find_stray_quote(text, separator);
  if (stray && separator != '\t' && separator != kNoSeparator) {
    throw InputError(fmt::format(
        "{}:{}: a field goes on after its closing quote; put it all in quotes, and double its own",
        source, std::ranges::count(text.substr(0, *stray), '\n') + 1));
  }
  std::vector<CsvRecord> rows = read_csv(text, separator, source, {.trim = true, .quotes = !stray});
  std::erase_if(rows, [&](const CsvRecord& row) { return row.line <= line; });
  return rows;
}

}  // namespace torchlap::detail
