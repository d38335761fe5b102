#include "report/history/history_csv.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/csv_records.hpp"
#include "core/strings.hpp"
#include "report/csv.hpp"

namespace torchlap::detail {
namespace {

constexpr std::size_t kMaxHistoryColumns = 1000;

/// A history's CSV as it was found.
struct StoredCsv {
  char separator = ',';
  std::string_view header;
  std::vector<std::string> columns;
  /// Each row's text, and its number of fields.
  std::vector<std::pair<std::string_view, std::size_t>> rows;
  std::unordered_set<std::string> ids;
};

StoredCsv read_stored_csv(std::string_view text, const std::string& source) {
  StoredCsv stored;
  if (const auto first = first_line(text).find_first_of(",;\t"); first != std::string_view::npos) {
    stored.separator = first_line(text)[first];
  }
  std::size_t id_column = 0;
  for (const CsvRecord& record : read_csv(text, stored.separator, source)) {
    const auto refuse = [&](std::string_view cause) {
      throw InputError(fmt::format("{}:{}: {}", source, record.line, cause));
    };
    if (stored.columns.empty()) {
      stored.header = record.text;
      for (const std::string& field : record.fields) {
        stored.columns.push_back(lowercase(trim(field)));
      }
      if (std::ranges::find(stored.columns, "run_name") == stored.columns.end()) {
        refuse("the first line must name the columns, run_name among them");
      }
      id_column = std::ranges::find(stored.columns, "id") - stored.columns.begin();
      continue;
    }
    if (record.fields.size() > stored.columns.size()) {
      refuse(
          fmt::format("{} fields under {} columns", record.fields.size(), stored.columns.size()));
    }
    stored.rows.emplace_back(record.text, record.fields.size());
    if (id_column < record.fields.size()) {
      stored.ids.emplace(trim(record.fields[id_column]));
    }
  }
  return stored;
}

std::string field_for(const Json& value) {
  if (value.is_null()) {
    return "";
  }
  return value.is_number()
             ? dump_json(value)
             : csv_text(value.is_string() ? value.get<std::string>() : dump_json(value));
}

}  // namespace

std::string extend_history_csv(std::string_view existing, const std::string& source,
                               const Json& runs) {
  const StoredCsv stored = read_stored_csv(existing, source);
  std::unordered_map<std::string, std::size_t> places;
  for (std::size_t i = 0; i < stored.columns.size(); ++i) {
    places.try_emplace(stored.columns[i], i);
  }
  std::string text(stored.header);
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
      const auto [place, is_new] = places.try_emplace(lowercase(key), width);
      if (is_new) {
        text.append(width++ == 0 ? 0 : 1, stored.separator).append(csv_text(key));
      }
      row.resize(std::max(row.size(), place->second + 1));
      row[place->second] = field_for(value);
    }
    if (width > kMaxHistoryColumns) {
      throw InputError(
          fmt::format("{}: more than the limit of {} columns", source, kMaxHistoryColumns));
    }
  }
  text += '\n';
  for (const auto& [row, fields] : stored.rows) {
    text.append(row).append(width - fields, stored.separator) += '\n';
  }
  for (std::vector<std::string>& row : added) {
    row.resize(width);
    text.append(join(row, {&stored.separator, 1})) += '\n';
  }
  return text;
}

}  // namespace torchlap::detail
