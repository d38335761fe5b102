#include "core/csv_table.hpp"

#include <csv.h>
#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

constexpr std::string_view kCsvSeparators = ",;\t|";
/// Enough to find the header below a title, and to tell a table's shape.
constexpr std::size_t kRowsSampled = 100;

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

std::size_t count_values(const CsvRecord& record) {
  return std::ranges::count_if(record.fields,
                               [](const std::string& field) { return !trim(field).empty(); });
}

std::vector<CsvRecord> read_csv(std::string_view text, char separator, const std::string& source,
                                const CsvOptions& options) {
  struct Parsed {
    std::vector<std::string> fields;
    bool ended = false;
  } parsed;
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> guard(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_quote(&parser, options.quotes ? '"' : '\0');
  csv_set_blk_size(&parser, 1 << 16);
  const auto feed = [&](std::string_view bytes) {
    const auto on_field = [](void* field, std::size_t size, void* into) {
      static_cast<Parsed*>(into)->fields.emplace_back(
          std::string_view(static_cast<char*>(field), size));
    };
    const auto on_end = [](int, void* into) { static_cast<Parsed*>(into)->ended = true; };
    if (csv_parse(&parser, bytes.data(), bytes.size(), on_field, on_end, &parsed) != bytes.size()) {
      throw std::bad_alloc();
    }
  };

  // A line at a time, which shows where each record ends.
  std::vector<CsvRecord> records;
  std::size_t start = 0;
  std::size_t first_line = 1;
  for (std::size_t at = 0, line = 1; at < text.size() && records.size() != options.max_records;
       ++line) {
    const std::size_t end = std::min(text.find('\n', at), text.size());
    feed(text.substr(at, end - at));
    feed("\n");
    at = end + 1;
    if (parsed.ended) {
      CsvRecord record{first_line, text.substr(start, end - start),
                       std::exchange(parsed, {}).fields};
      if (count_values(record) > 0) {
        records.push_back(std::move(record));
      }
      start = at;
      first_line = line + 1;
    }
  }
  if (start < text.size() && !options.max_records) {
    throw InputError(fmt::format("{}:{}: a quote is not closed", source, first_line));
  }
  return records;
}

std::vector<CsvSample> sample_csv(std::string_view text) {
  std::vector<CsvSample> samples;
  for (const char separator : kCsvSeparators) {
    std::vector<CsvRecord> rows = read_csv(text, separator, "", {.max_records = kRowsSampled});
    if (!rows.empty() && lowercase(rows[0].fields[0]).starts_with("sep=")) {
      rows.erase(rows.begin());
    }
    samples.push_back({separator, std::move(rows)});
  }
  return samples;
}

std::string column_key(std::string_view name) {
  std::string key = join(words(lowercase(plain_spaces(name))), "_");
  std::ranges::replace(key, '-', '_');
  return key;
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
  std::vector<CsvRecord> rows = read_csv(text, separator, source, {.quotes = !stray});
  std::erase_if(rows, [&](const CsvRecord& row) { return row.line <= line; });
  return rows;
}

}  // namespace torchlap::detail
