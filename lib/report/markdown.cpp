#include "torchlap/report/markdown.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "report/document.hpp"

namespace torchlap {
namespace detail {
namespace {

bool is_letter_or_digit(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// Whether the character at `at` could be markup, or make GitHub see a link.
bool is_markup(std::string_view text, std::size_t at) {
  switch (text[at]) {
    case '_':  // plain inside a word, which keeps most names readable
      return at == 0 || at + 1 == text.size() || !is_letter_or_digit(text[at - 1]) ||
             !is_letter_or_digit(text[at + 1]);
    case ':':
      return text.substr(at).starts_with("://");
    case '.':
      return text.substr(0, at).ends_with("www");
    default:
      return std::string_view("\\`*[]<>|~&#$@").find(text[at]) != std::string_view::npos;
  }
}

std::string markdown_inline(std::string_view raw) {
  const std::string text = printable(raw);
  std::string escaped;
  for (std::size_t i = 0; i < text.size(); ++i) {
    escaped += is_markup(text, i) ? "\\" : "";
    escaped += text[i];
  }
  return escaped;
}

/// At the start of a block, "-", "+" and "1." would open a list.
std::string markdown_block(std::string_view raw) {
  std::vector<std::string> lines = split(trim(raw), '\n');
  std::ranges::transform(lines, lines.begin(), markdown_inline);
  std::string text = join(lines, "<br>");
  const std::size_t mark = text.find_first_not_of("0123456789");
  if (mark != std::string::npos &&
      std::string_view(mark == 0 ? "-+=" : ".)").find(text[mark]) != std::string_view::npos) {
    text.insert(mark, 1, '\\');
  }
  return text;
}

std::string markdown_of(const Table& table) {
  std::vector<Row> rows = padded_rows(table, markdown_inline);
  const std::vector<bool> numeric = table.numeric_columns();
  Row rule;
  rule.reserve(numeric.size());
  for (std::size_t i = 0; i < numeric.size(); ++i) {
    rule.emplace_back(display_width(rows.front()[i]), '-').back() = numeric[i] ? ':' : '-';
  }
  rows.insert(rows.begin() + 1, std::move(rule));
  std::string text;
  for (const Row& row : rows) {
    text += fmt::format("| {} |\n", join(row, " | "));
  }
  return text;
}

std::string markdown_of(const Answer& answer) {
  if (answer.headline.empty()) {
    return "";
  }
  const std::vector<std::string> details = answer.details();
  std::string text =
      fmt::format("\n**{}**\n{}", markdown_inline(answer.headline), details.empty() ? "" : "\n");
  for (const std::string& line : details) {
    text += fmt::format("- {}\n", markdown_block(line));
  }
  return text;
}

}  // namespace

std::string to_markdown(const Document& document) {
  std::string text = fmt::format("## {}\n", markdown_inline(document.title));
  text += markdown_of(document.answer);
  if (!document.subtitle.empty()) {
    text += fmt::format("\n{}\n", markdown_block(document.subtitle));
  }
  for (const Section& section : document.sections) {
    if (!section.title.empty()) {
      text += fmt::format("\n### {}\n", markdown_inline(section.title));
    }
    for (const Table& table : section.tables) {
      text += table.caption.empty() ? "\n" : fmt::format("\n{}\n\n", markdown_block(table.caption));
      text += markdown_of(table);
    }
    text += section.remarks.empty() ? "" : "\n";
    for (const Remark& remark : section.remarks) {
      text += fmt::format("- {}\n", markdown_block(remark.text));
    }
  }
  return text;
}

}  // namespace detail

std::string markdown_table(const std::vector<std::string>& header,
                           const std::vector<std::vector<std::string>>& rows) {
  detail::Table table{.header = header};
  for (const detail::Row& row : rows) {
    table.rows.emplace_back(row.begin(), row.end());
    table.header.resize(std::max(table.header.size(), row.size()));
  }
  return detail::markdown_of(table);
}

}  // namespace torchlap
