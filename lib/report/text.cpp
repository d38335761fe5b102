#include <fmt/format.h>

#include <algorithm>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "report/document.hpp"

namespace torchlap::detail {
namespace {

constexpr std::size_t kPageWidth = 100;

std::string terminal_cell(std::string_view text) { return shorten(printable(text), kPageWidth); }

void add_text_line(std::string& text, std::string_view line) {
  text += line.substr(0, line.find_last_not_of(' ') + 1);
  text += '\n';
}

/// The first column, then those from `begin` to `end`.
void add_text_block(std::string& text, const std::vector<Row>& rows, std::size_t begin,
                    std::size_t end) {
  for (const Row& row : rows) {
    std::string line = "  " + row.front();
    for (std::size_t i = begin; i < end; ++i) {
      line += "  ";
      line += row[i];
    }
    add_text_line(text, line);
    if (&row == &rows.front()) {
      add_text_line(text, "  " + std::string(display_width(line) - 2, '-'));
    }
  }
}

/// The columns that start a new block, so that none is wider than `limit`.
std::vector<std::size_t> folds(const Row& header, std::size_t limit) {
  // Long names must not leave room for only one column a block.
  const std::size_t lead = std::min(2 + display_width(header.front()), kPageWidth / 4);
  std::vector<std::size_t> starts;
  std::size_t width = lead;
  for (std::size_t i = 1; i < header.size(); ++i) {
    const std::size_t more = 2 + display_width(header[i]);
    if (width > lead && width + more > limit) {
      starts.push_back(i);
      width = lead;
    }
    width += more;
  }
  return starts;
}

/// As few blocks as the page allows, and as even as they can be.
std::vector<std::size_t> even_folds(const Row& header) {
  const std::size_t fewest = folds(header, kPageWidth).size();
  std::size_t limit = kPageWidth / 2;
  while (folds(header, limit).size() > fewest) {
    ++limit;
  }
  return folds(header, limit);
}

void add_text_table(std::string& text, const Table& table) {
  const std::vector<Row> rows = padded_rows(table, terminal_cell);
  if (!table.caption.empty()) {
    add_text_line(text, "  " + printable(table.caption));
  }
  std::size_t begin = 1;
  if (table.foldable) {
    for (const std::size_t next : even_folds(rows.front())) {
      add_text_block(text, rows, begin, next);
      text += '\n';
      begin = next;
    }
  }
  add_text_block(text, rows, begin, rows.front().size());
}

void add_text_answer(std::string& text, const Answer& answer) {
  if (answer.headline.empty()) {
    return;
  }
  text += '\n';
  add_text_line(text, printable(answer.headline));
  for (const std::string& line : answer.details()) {
    add_text_line(text, "  " + printable(line));
  }
}

}  // namespace

std::string to_text(const Document& document) {
  std::string text = printable(document.title);
  text += document.subtitle.empty() ? "\n" : fmt::format(": {}\n", printable(document.subtitle));
  for (const Section& section : document.sections) {
    text += '\n';
    if (!section.title.empty()) {
      add_text_line(text, shorten(printable(section.title), 2 * kPageWidth));
    }
    for (const Table& table : section.tables) {
      text += &table == &section.tables.front() ? "" : "\n";
      add_text_table(text, table);
    }
    text += section.tables.empty() || section.remarks.empty() ? "" : "\n";
    for (const Remark& remark : section.remarks) {
      std::string_view indent = section.title.empty() ? "" : "  ";
      for (const std::string& line : split(trim(remark.text), '\n')) {
        add_text_line(text, fmt::format("{}{}", indent, printable(line)));
        indent = "      ";
      }
    }
  }
  add_text_answer(text, document.answer);
  return text;
}

}  // namespace torchlap::detail
