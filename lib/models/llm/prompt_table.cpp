// Prompt sets in CSV and TSV. A header names the prompts' column, and a row that may be something
// other than a prompt is refused.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "core/csv_table.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "models/llm/prompt_forms.hpp"

namespace torchlap::models {
namespace {

using detail::column_key;
using detail::count_values;
using detail::CsvRecord;
using detail::CsvSample;
using detail::lowercase;
using Fields = std::vector<std::string>;

constexpr const char* kOnlyNumbers =
    "it is a table of lengths or other numbers, and has no prompts";
constexpr const char* kOrPlainText = "if each whole line is a prompt, end the file's name in .txt";

/// Whether a field names the column that the user chose or, with no choice, a usual one.
bool names_prompts(std::string_view field, const std::string& column) {
  constexpr std::array<std::string_view, 6> kNames{"prompt",   "caption",     "text",
                                                   "question", "instruction", "input"};
  const std::string key = column_key(field);
  if (!column.empty()) {
    return key == column_key(column);
  }
  return std::ranges::any_of(
      kNames, [&](std::string_view name) { return key == name || key == std::string(name) + 's'; });
}

bool has_prompt_name(const CsvRecord& row, const std::string& column) {
  return std::ranges::any_of(
      row.fields, [&](const std::string& field) { return names_prompts(field, column); });
}

/// A number, a date or a time.
bool is_figure(std::string_view field) {
  return detail::parse_real(field) ||
         (field.find_first_of("0123456789") == 0 &&
          field.find_first_not_of("0123456789.,:-/% TZ") == std::string_view::npos);
}

/// The row's fields that are neither empty nor figures.
Fields words_in(const CsvRecord& row) {
  Fields found = row.fields;
  std::erase_if(found, [](const std::string& field) { return field.empty() || is_figure(field); });
  return found;
}

/// Prose has a space after a comma, and the tables that programs write have none.
bool reads_as_prose(const CsvRecord& row, char separator) {
  return separator != '\t' && row.text.find(std::string{separator, ' '}) != std::string_view::npos;
}

std::string listed_columns(const Fields& names) {
  Fields quoted;
  for (const std::string& name : names) {
    if (!name.empty()) {
      quoted.push_back(fmt::format("'{}'", shorten(printable(name), 40)));
    }
  }
  return shorten(detail::join(quoted, ", "), 400);
}

InputError row_error(const std::string& source, const CsvRecord& row, std::string_view cause) {
  return InputError(
      fmt::format("{}:{}: '{}' {}", source, row.line, shorten(printable(row.text), 60), cause));
}

struct TableHeader {
  const CsvSample* sample;
  /// Its place among the sample's rows.
  std::size_t at;

  const CsvRecord& row() const { return sample->rows[at]; }
};

/// The first row that names the prompts' column, under the separator that gives it several columns.
std::optional<TableHeader> find_header(const std::vector<CsvSample>& samples,
                                       const std::string& column) {
  const auto rank = [](const TableHeader& header) {
    return std::pair(header.row().fields.size() == 1, header.row().line);
  };
  std::optional<TableHeader> best;
  for (const CsvSample& sample : samples) {
    const auto is_named = [&](const CsvRecord& row) { return has_prompt_name(row, column); };
    auto row = std::ranges::find_if(sample.rows, is_named);
    if (row == sample.rows.end()) {
      continue;
    }
    // A title such as "Prompts" is a column's name too.
    if (const auto next = row + 1;
        count_values(*row) == 1 && next != sample.rows.end() && is_named(*next) &&
        (count_values(*next) > 1 || column_key(row->fields.front()).ends_with('s'))) {
      row = next;
    }
    const TableHeader header{&sample, static_cast<std::size_t>(row - sample.rows.begin())};
    best = best && rank(*best) <= rank(header) ? best : header;
  }
  return best;
}

/// Names the columns, for which it takes the fullest row that is no comment.
std::string without_prompt_column(const std::vector<CsvSample>& samples,
                                  const std::string& column) {
  const auto fullness = [](const CsvRecord& row) {
    return row.text.starts_with('#') ? 0 : count_values(row);
  };
  std::span<const CsvRecord> table;
  for (const auto& [separator, rows] : samples) {
    const auto row = std::ranges::max_element(rows, {}, fullness);
    if (row != rows.end() && (table.empty() || fullness(*row) > fullness(table[0]))) {
      table = {row, rows.end()};
    }
  }
  const std::string names = table.empty() ? "none" : listed_columns(table[0].fields);
  if (!column.empty()) {
    return fmt::format("no column is named '{}'; there are {}", printable(column), names);
  }
  if (table.size() > 1 && std::ranges::all_of(table.subspan(1), [](const CsvRecord& row) {
        return words_in(row).empty();
      })) {
    return fmt::format("{}. Its columns are {}", kOnlyNumbers, names);
  }
  return fmt::format(
      "the table has no prompt column, such as prompt, caption, text or question. Choose one of "
      "{} with --prompt-column, or add a header; or, {}",
      names, kOrPlainText);
}

/// A value such as "Text" is a column's name too, and as the header would drop the rows above it.
/// So a row that adjoins the header and has several values must be the first, and look like a
/// title: a lone value, or a row that no number begins and that has a date or an empty field.
void require_title_above(const TableHeader& header, const std::string& source) {
  const CsvRecord& above = header.sample->rows[header.at - 1];
  const bool adjoins = header.row().line == above.line + 1 + std::ranges::count(above.text, '\n');
  // pandas leaves the first field of a header empty.
  const bool fills = std::ranges::equal(
      std::span(above.fields).subspan(1), std::span(header.row().fields).subspan(1),
      [](const auto& value, const auto& name) { return !value.empty() || name.empty(); });
  const auto digits =
      std::ranges::count_if(above.text, [](char c) { return c >= '0' && c <= '9'; });
  const bool is_title =
      header.at == 1 && (count_values(above) == 1 ||
                         ((digits >= 4 || !fills) && !detail::parse_integer(above.fields.front())));
  if (adjoins && (fills || count_values(above) > 1) && !is_title && !above.text.starts_with('#')) {
    throw row_error(source, header.row(),
                    fmt::format("could be the header or a prompt, as the row above it is as full. "
                                "Give --prompt-column, or leave an empty row below a title; or, {}",
                                kOrPlainText));
  }
}

/// Below a header of one name, separators are the prompts' own. That is in doubt if a row is a
/// header of several columns, or if each begins with a number, which is how R writes an index.
void require_single_column(const std::vector<CsvSample>& samples, const CsvRecord& header,
                           const std::string& source) {
  for (const CsvSample& sample : samples) {
    const std::span rows(std::ranges::upper_bound(sample.rows, header.line, {}, &CsvRecord::line),
                         sample.rows.end());
    for (const CsvRecord& row : rows) {
      if (count_values(row) > 1 && has_prompt_name(row, "") &&
          !reads_as_prose(row, sample.separator)) {
        throw row_error(source, row,
                        "could be the header or a prompt. Put a prompt in quotes, or remove the "
                        "lines above a header");
      }
    }
    if (!rows.empty() && std::ranges::all_of(rows, [](const CsvRecord& row) {
          return row.fields.size() == 2 && detail::parse_integer(row.fields.front());
        })) {
      throw InputError(fmt::format(
          "{}:{}: each row begins with a number, for which the header has no column; add one",
          source, header.line));
    }
  }
}

/// The place of the prompt among the header's `keys`.
std::size_t choose_column(const CsvRecord& header, const Fields& keys, const std::string& column,
                          const std::string& source) {
  const bool has_instruction = column.empty() && std::ranges::count(keys, "instruction") > 0;
  std::vector<std::size_t> places;
  Fields names;
  for (std::size_t at = 0; at < keys.size(); ++at) {
    // Beside an instruction, these are its second half and the whole example.
    const bool belongs_to_other = has_instruction && (keys[at] == "input" || keys[at] == "text");
    if (names_prompts(header.fields[at], column) && !belongs_to_other) {
      places.push_back(at);
      names.push_back(header.fields[at]);
    }
  }
  if (places.size() > 1) {
    throw InputError(fmt::format("{}:{}: the prompt could be in any of the columns {}; {}", source,
                                 header.line, listed_columns(names),
                                 keys[places[0]] == keys[places[1]]
                                     ? "give them different names"
                                     : "choose one with --prompt-column"));
  }
  return places.at(0);
}

/// A field too many or too few moves the prompt or cuts it, and a footer is no prompt.
void require_row_fits(const CsvRecord& row, const Fields& keys, const std::string& source) {
  const auto [fewer, more] = std::minmax(
      row.fields, keys, [](const Fields& a, const Fields& b) { return a.size() < b.size(); });
  if (!std::ranges::all_of(std::span(more).subspan(fewer.size()), &std::string::empty)) {
    throw InputError(
        fmt::format("{}:{}: the table has {} columns and this row {}. Each row needs every field, "
                    "and one that holds the separator or a line break needs quotes",
                    source, row.line, keys.size(), row.fields.size()));
  }
}

/// Figures, and one word such as "Total".
bool is_totals_row(const CsvRecord& row) {
  constexpr std::array<std::string_view, 7> kWords{"total", "totals",  "subtotal", "grand total",
                                                   "sum",   "average", "mean"};
  const Fields words = words_in(row);
  return words.size() == 1 && count_values(row) > 1 &&
         std::ranges::count(kWords,
                            lowercase(words[0].substr(0, words[0].find_last_not_of(':') + 1))) > 0;
}

}  // namespace

bool looks_like_prompt_table(std::string_view text) {
  const std::vector<CsvSample> samples = detail::sample_csv(text);
  const std::optional<TableHeader> header = find_header(samples, "");
  if (!header || header->row().fields.size() == 1) {
    return false;
  }
  const auto& [separator, rows] = *header->sample;
  if (header->at == 0) {
    return !reads_as_prose(header->row(), separator);
  }
  return separator == '\t' && header->at + 1 < rows.size() &&
         rows[header->at + 1].fields.size() == header->row().fields.size();
}

std::vector<Prompt> read_prompt_table(std::string_view text, const std::string& column,
                                      const std::string& source) {
  const std::vector<CsvSample> samples = detail::sample_csv(text);
  const std::optional<TableHeader> header = find_header(samples, column);
  if (!header) {
    throw InputError(source + ": " + without_prompt_column(samples, column));
  }
  const CsvRecord& names = header->row();
  Fields keys(names.fields.size());
  std::ranges::transform(names.fields, keys.begin(), column_key);
  if (column.empty() && header->at > 0) {
    require_title_above(*header, source);
  }
  if (keys.size() == 1) {
    require_single_column(samples, names, source);
  }
  const std::size_t place = choose_column(names, keys, column, source);
  const char separator = keys.size() == 1 ? detail::kNoSeparator : header->sample->separator;
  const auto heading = std::span(header->sample->rows).first(header->at + 1);

  std::vector<Prompt> prompts;
  for (const CsvRecord& row : detail::read_csv_rows(text, separator, names.line, source)) {
    // Files that were joined repeat their title and header.
    if (std::ranges::equal(row.fields, names.fields, {}, lowercase, lowercase) ||
        std::ranges::count(heading, row.text, &CsvRecord::text) > 0) {
      continue;
    }
    require_row_fits(row, keys, source);
    if (lowercase(row.fields[place]) == lowercase(names.fields[place]) ||
        std::ranges::is_permutation(row.fields, names.fields)) {
      throw row_error(source, row, "looks like the header of another table; split the file there");
    }
    if (!row.fields[place].empty() && is_totals_row(row)) {
      throw row_error(source, row, "looks like a row of totals, and not a prompt; remove it");
    }
    detail::Json record{{keys[place], ""}};
    for (std::size_t at = 0; at < std::min(keys.size(), row.fields.size()); ++at) {
      if (const std::string_view value = detail::trim(row.fields[at]); !value.empty()) {
        record[keys[at]] = std::string(value);
      }
    }
    if (!detail::trim(row.fields[place]).empty() || !record.value("context", "").empty()) {
      add_prompt_records(record, names.fields[place], fmt::format("{}:{}", source, row.line),
                         prompts);
    }
  }
  if (!prompts.empty() && std::ranges::all_of(prompts, is_figure, &Prompt::text)) {
    throw InputError(fmt::format("{}: the column {} holds no text: {}", source,
                                 listed_columns({names.fields[place]}), kOnlyNumbers));
  }
  return prompts;
}

}  // namespace torchlap::models
