// Prompt sets in CSV and TSV.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/csv_table.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "models/llm/prompt_forms.hpp"

namespace torchlap::models {
namespace {

using detail::CsvHeader;
using detail::CsvRecord;

/// Enough to tell a table's shape.
constexpr std::size_t kRowsSampled = 100;

bool is_prompt_column(const std::string& key) {
  constexpr std::array<std::string_view, 6> kNames{"prompt",   "caption",     "text",
                                                   "question", "instruction", "input"};
  return std::ranges::any_of(
      kNames, [&](std::string_view name) { return key == name || key == std::string(name) + 's'; });
}

std::string listed_columns(const std::vector<std::string>& names) {
  std::vector<std::string> quoted;
  for (const std::string& name : names) {
    if (!name.empty()) {
      quoted.push_back(fmt::format("'{}'", shorten(printable(name), 40)));
    }
  }
  return shorten(detail::join(quoted, ", "), 400);
}

std::vector<CsvRecord> sampled_rows(std::string_view text, char separator) {
  std::vector<CsvRecord> rows =
      detail::read_csv(text, separator, "", {.trim = true, .max_records = kRowsSampled});
  std::erase_if(rows, [](const CsvRecord& row) {
    return detail::count_values(row) == 0 || (row.line == 1 && detail::stated_separator(row.text));
  });
  return rows;
}

/// The first row of a table whose header is unknown, if most rows have as many fields and several.
std::optional<CsvRecord> first_full_row(std::string_view text) {
  for (const char separator : detail::possible_separators(text)) {
    const std::vector<CsvRecord> rows = sampled_rows(text, separator);
    std::map<std::size_t, std::size_t> rows_by_width;
    for (const CsvRecord& row : rows) {
      ++rows_by_width[row.fields.size()];
    }
    for (const CsvRecord& row : rows) {
      if (detail::count_values(row) > 1 && 2 * rows_by_width[row.fields.size()] > rows.size()) {
        return row;
      }
    }
  }
  return std::nullopt;
}

/// A field too many or too few moves the prompt, or cuts it.
void require_row_fits(const CsvRecord& row, std::size_t columns, std::size_t place,
                      const std::string& where) {
  std::size_t used = row.fields.size();
  while (used > columns && row.fields[used - 1].empty()) {
    --used;
  }
  if (used > columns || used <= place) {
    throw InputError(
        fmt::format("{}: the table has {} columns and this row {}; a field that holds the "
                    "separator or a line break needs quotes",
                    where, columns, used));
  }
}

/// A sheet of one column ends each row with separators if other columns were ever used.
char trailing_separator(std::string_view text) {
  for (const char separator : detail::possible_separators(text)) {
    const std::vector<CsvRecord> rows = sampled_rows(text, separator);
    if (!rows.empty() && std::ranges::all_of(rows, [](const CsvRecord& row) {
          return row.fields.size() > 1 && !row.fields.front().empty() &&
                 detail::count_values(row) == 1;
        })) {
      return separator;
    }
  }
  return detail::kNoSeparator;
}

/// With no header, only a single column can be read.
std::vector<Prompt> read_headerless(std::string_view text, const std::string& column,
                                    const std::string& source) {
  const std::optional<CsvRecord> first = first_full_row(text);
  if (!column.empty()) {
    throw InputError(fmt::format("{}: no column is named '{}'{}", source, printable(column),
                                 first ? "; there are " + listed_columns(first->fields) : ""));
  }
  if (first) {
    throw InputError(fmt::format(
        "{}:{}: no column is named prompt, caption, text or question. Choose one of {} with "
        "--prompt-column; or, if each whole line is a prompt, end the file's name in .txt",
        source, first->line, listed_columns(first->fields)));
  }
  std::vector<Prompt> prompts;
  for (const CsvRecord& row : detail::read_csv_rows(
           text, trailing_separator(text), detail::stated_separator(text) ? 1 : 0, source)) {
    if (detail::count_values(row) > 0) {
      require_row_fits(row, 1, 0, fmt::format("{}:{}", source, row.line));
      prompts.push_back({.text = std::string(detail::trim(row.fields.front()))});
    }
  }
  return prompts;
}

/// The place of the prompt among the header's `keys`.
std::size_t choose_column(const CsvRecord& header, const std::vector<std::string>& keys,
                          const std::string& column, const std::string& source) {
  const std::string chosen = detail::column_key(column);
  const bool has_instruction = std::ranges::count(keys, "instruction") > 0;
  std::vector<std::size_t> places;
  for (std::size_t at = 0; at < keys.size(); ++at) {
    // Beside an instruction, these are its second half and the whole example.
    const bool belongs_to_other = has_instruction && (keys[at] == "input" || keys[at] == "text");
    if (column.empty() ? is_prompt_column(keys[at]) && !belongs_to_other : keys[at] == chosen) {
      places.push_back(at);
    }
  }
  if (places.size() > 1) {
    std::vector<std::string> names(places.size());
    std::ranges::transform(places, names.begin(),
                           [&](std::size_t at) { return header.fields[at]; });
    throw InputError(fmt::format("{}:{}: the prompt could be in any of the columns {}; {}", source,
                                 header.line, listed_columns(names),
                                 keys[places[0]] == keys[places[1]]
                                     ? "give them different names"
                                     : "choose one with --prompt-column"));
  }
  return places.at(0);
}

/// The rows below a header of one name. Their commas are the prompts' own, unless each row begins
/// with a number, which is how R writes an index.
std::vector<CsvRecord> single_column_rows(std::string_view text, std::size_t header_line,
                                          const std::string& source) {
  for (const char separator : detail::possible_separators(text)) {
    std::vector<CsvRecord> rows = sampled_rows(text, separator);
    std::erase_if(rows, [&](const CsvRecord& row) { return row.line <= header_line; });
    if (!rows.empty() && std::ranges::all_of(rows, [](const CsvRecord& row) {
          return row.fields.size() == 2 && detail::parse_integer(row.fields.front());
        })) {
      throw InputError(fmt::format(
          "{}:{}: each row begins with a number, for which the header has no column; add one",
          source, header_line));
    }
  }
  return detail::read_csv_rows(text, detail::kNoSeparator, header_line, source);
}

/// A prompt such as "text, logo" holds a column's name too, and as the header would drop the
/// prompts above it.
bool may_be_a_prompt(std::string_view text, const CsvHeader& header) {
  const CsvRecord& names = header.record;
  std::size_t above = 0;
  std::size_t below = 0;
  std::size_t as_wide = 0;
  for (const CsvRecord& row : sampled_rows(text, header.separator)) {
    if (row.line > names.line) {
      ++below;
      as_wide += row.fields.size() == names.fields.size() ? 1 : 0;
    } else if (row.line < names.line && !row.text.starts_with('#')) {
      ++above;
    }
  }
  return names.fields.size() == 1 ? above > 1 : above > 0 && 2 * as_wide <= below;
}

}  // namespace

bool looks_like_prompt_table(std::string_view text) {
  const std::optional<CsvHeader> header = detail::find_csv_header(text, is_prompt_column);
  if (!header || header->record.fields.size() == 1 || may_be_a_prompt(text, *header)) {
    return false;
  }
  // Prose has a space after a comma.
  const std::string_view row = header->record.text;
  return header->separator == '\t' || detail::stated_separator(text) ||
         (detail::trim(text.substr(0, row.data() - text.data())).empty() &&
          row.find(std::string{header->separator, ' '}) == std::string_view::npos);
}

std::vector<Prompt> read_prompt_table(std::string_view text, const std::string& column,
                                      const std::string& source) {
  const std::string chosen = detail::column_key(column);
  const std::optional<CsvHeader> header =
      detail::find_csv_header(text, [&](const std::string& key) {
        return column.empty() ? is_prompt_column(key) : key == chosen;
      });
  if (!header) {
    return read_headerless(text, column, source);
  }
  const CsvRecord& names = header->record;
  if (column.empty() && may_be_a_prompt(text, *header)) {
    throw InputError(fmt::format(
        "{}:{}: '{}' could be the header or a prompt. Name its column with --prompt-column; or, if "
        "each whole line is a prompt, end the file's name in .txt",
        source, names.line, shorten(printable(names.text), 60)));
  }
  std::vector<std::string> keys(names.fields.size());
  std::ranges::transform(names.fields, keys.begin(), detail::column_key);
  const std::size_t place = choose_column(names, keys, column, source);

  std::vector<Prompt> prompts;
  for (const CsvRecord& row :
       keys.size() == 1 ? single_column_rows(text, names.line, source)
                        : detail::read_csv_rows(text, header->separator, names.line, source)) {
    // Files that were joined repeat their header.
    if (detail::count_values(row) == 0 || (keys.size() > 1 && row.fields == names.fields)) {
      continue;
    }
    const std::string where = fmt::format("{}:{}", source, row.line);
    require_row_fits(row, keys.size(), place, where);
    if (detail::trim(row.fields[place]).empty()) {
      continue;
    }
    detail::Json record = detail::Json::object();
    for (std::size_t at = 0; at < std::min(keys.size(), row.fields.size()); ++at) {
      if (const std::string_view value = detail::trim(row.fields[at]); !value.empty()) {
        record[keys[at]] = std::string(value);
      }
    }
    add_prompt_records(record, names.fields[place], where, prompts);
  }
  return prompts;
}

}  // namespace torchlap::models
