#include "report/document.hpp"

#include <algorithm>

#include "core/unicode.hpp"

namespace torchlap::detail {
namespace {

/// One very long cell must not widen every row.
constexpr std::size_t kMaxPadding = 100;

bool looks_numeric(std::string_view text) {
  const std::size_t digit = text.starts_with('+') || text.starts_with('-') ? 1 : 0;
  return digit < text.size() && text[digit] >= '0' && text[digit] <= '9';
}

}  // namespace

TableEntry::TableEntry(Status status) : text(to_string(status)) {
  if (status != Status::ok) {
    tone = status == Status::skipped || status == Status::pending || status == Status::too_lossy
               ? Tone::quiet
               : Tone::bad;
  }
}

TableEntry::TableEntry(Verdict verdict) : text(to_string(verdict)) {
  if (verdict == Verdict::faster || verdict == Verdict::slower) {
    tone = verdict == Verdict::faster ? Tone::good : Tone::bad;
  } else if (verdict == Verdict::unresolved) {
    tone = Tone::quiet;
  }
}

void Table::drop_empty_columns() {
  for (TableRow& row : rows) {
    row.resize(header.size());
  }
  for (auto column = std::ssize(header) - 1; column > 0; --column) {
    if (std::ranges::all_of(rows, [&](const TableRow& row) { return row[column].text.empty(); })) {
      header.erase(header.begin() + column);
      for (TableRow& row : rows) {
        row.erase(row.begin() + column);
      }
    }
  }
}

std::vector<bool> Table::numeric_columns() const {
  std::vector<bool> numeric(header.size());
  for (std::size_t column = 1; column < header.size(); ++column) {
    int lead = 0;
    for (const TableRow& row : rows) {
      if (column < row.size() && !row[column].text.empty()) {
        lead += looks_numeric(row[column].text) ? 1 : -1;
      }
    }
    numeric[column] = lead >= 0;
  }
  return numeric;
}

std::vector<std::string> Answer::details() const {
  std::vector<std::string> all = lines;
  all.insert(all.end(), faults.begin(), faults.end());
  all.insert(all.end(), notes.begin(), notes.end());
  return all;
}

std::vector<Remark> as_remarks(const std::vector<std::string>& texts) {
  std::vector<Remark> remarks(texts.size());
  std::ranges::transform(texts, remarks.begin(),
                         [](const std::string& text) { return Remark{text}; });
  return remarks;
}

std::vector<Row> padded_rows(const Table& table, std::string (*escape)(std::string_view)) {
  std::vector<Row> rows{table.header};
  for (const TableRow& row : table.rows) {
    std::ranges::transform(row, std::back_inserter(rows.emplace_back()), &TableEntry::text);
  }
  std::vector<std::size_t> widths(table.header.size(), 2);
  for (Row& row : rows) {
    row.resize(widths.size());
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = escape(row[i]);
      widths[i] = std::max(widths[i], std::min(display_width(row[i]), kMaxPadding));
    }
  }
  const std::vector<bool> numeric = table.numeric_columns();
  for (Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::size_t missing = widths[i] - std::min(widths[i], display_width(row[i]));
      row[i].insert(numeric[i] ? 0 : row[i].size(), missing, ' ');
    }
  }
  return rows;
}

}  // namespace torchlap::detail
