#pragma once

#include <string>
#include <string_view>
#include <vector>

// What the console, Markdown and HTML reports have in common. Its texts may hold any bytes: each
// format escapes them.
namespace torchlap::detail {

using Row = std::vector<std::string>;

struct Table {
  Row header{};
  std::vector<Row> rows{};
  /// Whether a terminal may show the columns in several blocks, each led by the first column.
  bool foldable = false;

  /// Also fills short rows. The first column always stays.
  void drop_empty_columns();
  /// For each column, whether most of its cells are numbers.
  std::vector<bool> numeric_columns() const;
};

struct Section {
  std::string title{};
  std::vector<Table> tables{};
  /// Each may have several lines.
  std::vector<std::string> remarks{};
};

struct Document {
  std::string title{};
  std::string subtitle{};
  std::vector<Section> sections{};
};

/// For a terminal or a log.
std::string to_text(const Document& document);
std::string to_markdown(const Document& document);

/// The rows of a table, header first, with each cell passed through `escape` and padded to the
/// width of its column.
std::vector<Row> padded_rows(const Table& table, std::string (*escape)(std::string_view));

}  // namespace torchlap::detail
