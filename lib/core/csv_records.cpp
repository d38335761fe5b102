#include "core/csv_records.hpp"

#include <csv.h>
#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "core/strings.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {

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

}  // namespace torchlap::detail
