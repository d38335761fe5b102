#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "torchlap/results/results.hpp"

// What the console, Markdown and HTML reports have in common. Its texts may hold any bytes: each
// format escapes them.
namespace torchlap::detail {

using Row = std::vector<std::string>;

/// How a page colours a text.
enum class Tone : std::uint8_t { plain, good, bad, quiet };

/// One text of a table. Only a status or a verdict has a tone of itself, whatever a name may say.
struct TableEntry {
  TableEntry(std::string words = "", Tone colour = Tone::plain)
      : text(std::move(words)), tone(colour) {}
  TableEntry(const char* words) : text(words) {}
  TableEntry(Status status);
  TableEntry(Verdict verdict);

  std::string text;
  Tone tone = Tone::plain;
};

using TableRow = std::vector<TableEntry>;

struct Table {
  Row header{};
  std::vector<TableRow> rows{};
  /// Whether a terminal may show the columns in several blocks, each led by the first column.
  bool foldable = false;
  /// A line above it.
  std::string caption{};
  /// Whether a page hides it until the reader asks.
  bool is_detail = false;

  /// Also fills short rows. The first column always stays.
  void drop_empty_columns();
  /// For each column, whether most of its cells are numbers.
  std::vector<bool> numeric_columns() const;
};

/// Under which heading a page hides a remark until the reader asks.
enum class Hidden : std::uint8_t { never, as_note, as_warning };

struct Remark {
  /// It may have several lines.
  std::string text{};
  Hidden hidden = Hidden::never;
};

struct Section {
  std::string title{};
  std::vector<Table> tables{};
  std::vector<Remark> remarks{};
  /// It sums up the other sections.
  bool is_summary = false;
};

/// What the reader came for. Each text is one line.
struct Answer {
  /// Empty if the document has no answer.
  std::string headline{};
  /// On single workloads.
  std::vector<std::string> lines{};
  std::vector<std::string> faults{};
  std::vector<std::string> notes{};

  /// All but the headline, in that order.
  std::vector<std::string> details() const;
};

struct Document {
  std::string title{};
  std::string subtitle{};
  std::vector<Section> sections{};
  Answer answer{};
};

std::vector<Remark> as_remarks(const std::vector<std::string>& texts);

/// For a terminal or a log. The answer comes last, where the eye lands.
std::string to_text(const Document& document);
std::string to_markdown(const Document& document);

/// The rows of a table, header first, with each cell passed through `escape` and padded to the
/// width of its column.
std::vector<Row> padded_rows(const Table& table, std::string (*escape)(std::string_view));

}  // namespace torchlap::detail
