#include "report/history/history_csv.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "core/csv_table.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "core/text_form.hpp"
#include "core/unicode.hpp"
#include "report/csv.hpp"

namespace torchlap::detail {
namespace {

constexpr std::size_t kMaxHistoryColumns = 1000;

/// A history's CSV as it was found.
struct StoredCsv {
  char separator = ',';
  bool decimal_comma = false;
  /// The lines above the header.
  std::string_view title;
  std::string_view header;
  std::vector<std::string> columns;
  /// Each row's text, and its number of fields.
  std::vector<std::pair<std::string_view, std::size_t>> rows;
  std::unordered_set<std::string> ids;
};

/// "1,234" could be a whole number, unless the file has given its commas up for decimals.
bool has_decimal_comma(const std::string& column, std::string field, char separator) {
  constexpr std::array<std::string_view, 5> kRealColumns{
      "total_time", "tokens_per_second", "time_per_token", "memory_used_mb", "gpu_utilization"};
  const auto comma = field.find(',');
  if (comma == std::string::npos || std::ranges::count(kRealColumns, column) == 0) {
    return false;
  }
  const bool may_be_thousands = field.size() - comma == 4 && field.front() != '0';
  field[comma] = '.';
  return parse_real(field) && (separator == ';' || !may_be_thousands);
}

StoredCsv read_stored_csv(std::string_view text, const std::string& source) {
  if (trim(text).empty()) {
    return {};
  }
  const auto header =
      find_csv_header(text, [](const std::string& key) { return key == "run_name"; });
  if (!header) {
    throw InputError(
        fmt::format("{}:{}: the table must begin with its columns' names, run_name among them",
                    source, nonblank_lines(text).front().number));
  }
  StoredCsv stored{.separator = header->separator,
                   .title = text.substr(0, header->record.text.data() - text.data()),
                   .header = header->record.text};
  for (const std::string& field : header->record.fields) {
    stored.columns.push_back(column_key(field));
  }
  for (const CsvRecord& row : read_csv(text, stored.separator, source, {.trim = true})) {
    if (row.line <= header->record.line) {
      continue;
    }
    if (row.fields.size() > stored.columns.size()) {
      throw InputError(fmt::format("{}:{}: {} fields under {} columns", source, row.line,
                                   row.fields.size(), stored.columns.size()));
    }
    stored.rows.emplace_back(row.text, row.fields.size());
    for (std::size_t i = 0; i < row.fields.size(); ++i) {
      stored.decimal_comma |= has_decimal_comma(stored.columns[i], row.fields[i], stored.separator);
      if (stored.columns[i] == "id") {
        stored.ids.emplace(trim(row.fields[i]));
      }
    }
  }
  return stored;
}

std::string field_for(const Json& value, const StoredCsv& stored) {
  if (value.is_null()) {
    return "";
  }
  std::string field = value.is_string() ? value.get<std::string>() : dump_json(value);
  if (!value.is_number()) {
    field = csv_text(field);
  } else if (stored.decimal_comma) {
    std::ranges::replace(field, '.', ',');
  }
  return field.starts_with('"') || field.find(stored.separator) == std::string::npos
             ? field
             : fmt::format("\"{}\"", field);
}

std::string with_line_ends(std::string_view lines, const TextForm& form) {
  return join(split(lines, '\n'), form.line_end);
}

}  // namespace

std::string extend_history_csv(std::string_view existing, const std::string& source,
                               const Json& runs) {
  const std::string decoded = decode_text(existing, source);
  const TextForm form = text_form_of(existing);
  const StoredCsv stored = read_stored_csv(decoded, source);
  std::unordered_map<std::string, std::size_t> places;
  for (std::size_t i = 0; i < stored.columns.size(); ++i) {
    places.try_emplace(stored.columns[i], i);
  }
  std::string text = with_line_ends(stored.title, form).append(stored.header);
  std::size_t width = stored.columns.size();
  std::vector<std::vector<std::string>> added;
  for (const Json& run : runs) {
    // A record with no id came from another tool, which wrote its row too.
    const auto id = run.find("id");
    if (!stored.columns.empty() &&
        (id == run.end() || !id->is_string() || stored.ids.contains(id->get<std::string>()))) {
      continue;
    }
    std::vector<std::string>& row = added.emplace_back();
    for (const auto& [key, value] : run.get_ref<const Json::object_t&>()) {
      const auto [place, is_new] = places.try_emplace(column_key(key), width);
      if (is_new) {
        text.append(width++ == 0 ? 0 : 1, stored.separator).append(field_for(key, stored));
      }
      row.resize(std::max(row.size(), place->second + 1));
      row[place->second] = field_for(value, stored);
    }
    if (width > kMaxHistoryColumns) {
      throw InputError(
          fmt::format("{}: more than the limit of {} columns", source, kMaxHistoryColumns));
    }
  }
  text += form.line_end;
  for (const auto& [row, fields] : stored.rows) {
    text.append(row).append(width - fields, stored.separator) += form.line_end;
  }
  for (std::vector<std::string>& row : added) {
    row.resize(width);
    text.append(join(row, {&stored.separator, 1})) += form.line_end;
  }
  return encode_text(text, form);
}

}  // namespace torchlap::detail
