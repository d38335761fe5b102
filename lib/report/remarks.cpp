#include "report/remarks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/in_order.hpp"
#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "report/wording.hpp"
#include "results/finding.hpp"

namespace torchlap::detail {
namespace {

/// The most lines that a sweep's skips take, and likewise its notes and its warnings.
constexpr std::ptrdiff_t kMaxSharedLines = 12;

/// Remarks, each with its subjects (the backends or workloads that it is about), in the order of
/// first appearance.
class Sayings {
 public:
  struct Saying {
    std::string text;
    std::vector<std::string> subjects;
    /// Whether a later subject had another text under the same key.
    bool varies = false;
  };

  /// The first text given under a key stands for the rest.
  void add(const std::string& key, const std::string& text, const std::string& subject) {
    Saying& saying = sayings_[key];
    if (saying.subjects.empty()) {
      saying.text = text;
    }
    saying.varies = saying.varies || saying.text != text;
    saying.subjects.push_back(shorten(printable(subject), 100));
  }
  void add(const std::string& text, const std::string& subject) { add(text, text, subject); }

  const InOrder<std::string, Saying>& all() const { return sayings_; }

  /// "a, b: text". A remark that has `everyone` subjects, and so holds for all, names none.
  std::vector<std::string> lines(std::size_t everyone = 0) const {
    std::vector<std::string> lines;
    lines.reserve(sayings_.size());
    for (const auto& [key, saying] : sayings_) {
      lines.push_back(saying.subjects.size() == everyone
                          ? saying.text
                          : fmt::format("{}: {}", join(saying.subjects, ", "), saying.text));
    }
    return lines;
  }

 private:
  InOrder<std::string, Saying> sayings_;
};

void add_remarks(std::vector<Remark>& remarks, const std::vector<std::string>& lines, Hidden hidden,
                 const std::string& prefix = "") {
  for (const std::string& line : lines) {
    remarks.push_back({prefix + line, hidden});
  }
}

std::string reason_of(const CellResult& cell) {
  return fmt::format("{}{}{}", to_string(cell.status), cell.reason.empty() ? "" : ": ",
                     cell.reason);
}

/// The cell's notes, without those in `in_table`, which a table shows already.
std::vector<std::string> notes_of(const CellResult& cell,
                                  std::initializer_list<std::string_view> in_table) {
  std::vector<std::string> notes;
  for (const auto& [name, value] : cell.notes) {
    // "optimized" is for the history.
    if (name != "optimized" && std::ranges::find(in_table, name) == in_table.end()) {
      notes.push_back(fmt::format("{}: {}", printable(name), shorten(printable(value), 200)));
    }
  }
  return notes;
}

std::vector<Warning> warnings_of(const WorkloadView& workload, const CellResult& cell) {
  std::vector<Warning> warnings = cell.warnings;
  if (const Comparison* comparison = workload.comparison_of(cell)) {
    warnings.insert(warnings.end(), comparison->warnings.begin(), comparison->warnings.end());
  }
  return warnings;
}

const std::string& warning_kind(const Warning& warning) {
  return warning.kind.empty() ? static_cast<const std::string&>(warning) : warning.kind;
}

std::string attention_remark(const CellResult& cell, double percent) {
  const std::string share =
      fmt::format("attention is {:.1f}% of the time of {}", percent, printable(cell.backend));
  const std::optional<std::string> ceiling = gain_ceiling(percent);
  return ceiling ? fmt::format("{}, so {}", share, *ceiling) : share;
}

/// The workloads of a sweep on which each thing is said of each backend.
using SweepSayings = std::map<std::string, Sayings>;

/// Backends share a line for what holds on every workload.
std::vector<std::string> shared_lines(const SweepSayings& by_backend, std::size_t workloads) {
  Sayings everywhere;
  std::vector<std::string> partial;
  for (const auto& [backend, sayings] : by_backend) {
    for (const auto& [key, saying] : sayings.all()) {
      const auto& [text, cases, varies] = saying;
      if (cases.size() == workloads && !varies) {
        everywhere.add(text, backend);
      } else {
        partial.push_back(
            fmt::format("{}: {} (on {}{})", backend, text, cases.front(),
                        cases.size() == 1 ? "" : fmt::format(", and {} more", cases.size() - 1)));
      }
    }
  }
  std::vector<std::string> lines = everywhere.lines();
  lines.insert(lines.end(), partial.begin(), partial.end());
  if (const auto rest = std::ssize(lines) - kMaxSharedLines; rest > 0) {
    lines.resize(kMaxSharedLines);
    lines.push_back(fmt::format("... and {} more in results.csv", rest));
  }
  return lines;
}

}  // namespace

std::set<std::string> repeated_warnings(const std::vector<WorkloadView>& workloads) {
  std::set<std::string> seen;
  std::set<std::string> repeated;
  for (const WorkloadView& workload : workloads) {
    for (const CellResult* cell : workload.cells) {
      for (const Warning& warning : warnings_of(workload, *cell)) {
        if (const auto [kind, is_new] = seen.insert(warning_kind(warning)); !is_new) {
          repeated.insert(*kind);
        }
      }
    }
  }
  return repeated;
}

std::vector<Remark> workload_remarks(const WorkloadView& workload,
                                     const std::set<std::string>& repeated) {
  Sayings reasons;
  Sayings notes;
  Sayings rare_warnings;
  Sayings common_warnings;

  for (const CellResult* cell : workload.cells) {
    if (cell->status == Status::skipped || is_fault(cell->status)) {
      reasons.add(reason_of(*cell), cell->backend);
    }
    for (const std::string& note :
         notes_of(*cell, {what_is_dispatched(workload) ? "dispatch" : ""})) {
      notes.add(note, cell->backend);
    }
    for (const Warning& warning : warnings_of(workload, *cell)) {
      Sayings& warnings =
          repeated.contains(warning_kind(warning)) ? common_warnings : rare_warnings;
      warnings.add(warning, cell->backend);
    }
  }
  std::vector<Remark> remarks = as_remarks(reasons.lines());
  add_remarks(remarks, notes.lines(workload.cells.size()), Hidden::as_note);
  for (const CellResult* cell : workload.cells) {
    if (const auto share = cell->metric("attention_share")) {
      remarks.push_back({attention_remark(*cell, *share), Hidden::as_note});
      break;
    }
  }
  for (const CellResult* cell : workload.cells) {
    if (const auto share = cell->metric("swap_share"); share && cell->paired_calls) {
      const std::optional<std::string> ceiling = gain_ceiling(*share);
      remarks.push_back({fmt::format(
          "{}: {} {:.1f}% of the time of {}{}", printable(cell->backend),
          printable("the calls of " + cell->paired_calls->target + " take"), *share,
          printable(cell->paired_calls->baseline), ceiling ? ", so " + *ceiling : "")});
    }
  }
  add_remarks(remarks, rare_warnings.lines(), Hidden::never, "warning: ");
  add_remarks(remarks, common_warnings.lines(), Hidden::as_warning, "warning: ");
  return remarks;
}

std::vector<Remark> sweep_remarks(const std::vector<WorkloadView>& workloads,
                                  bool shows_dispatches) {
  std::vector<Remark> remarks;
  SweepSayings skips;
  SweepSayings notes;
  SweepSayings warnings;
  for (const WorkloadView& workload : workloads) {
    for (const CellResult* cell : workload.cells) {
      const std::string backend = printable(cell->backend);
      if (cell->status == Status::skipped) {
        skips[backend].add(reason_of(*cell), workload.name);
      } else if (is_fault(cell->status)) {
        remarks.push_back({fmt::format("{} on {}: {}", backend,
                                       shorten(printable(workload.name), 200), reason_of(*cell))});
      }
      for (const std::string& note :
           notes_of(*cell, {"configuration", shows_dispatches ? "" : "dispatch"})) {
        notes[backend].add(note, workload.name);
      }
      for (const Warning& warning : warnings_of(workload, *cell)) {
        warnings[backend].add(warning_kind(warning), warning, workload.name);
      }
    }
  }
  add_remarks(remarks, shared_lines(skips, workloads.size()), Hidden::as_note);
  add_remarks(remarks, shared_lines(notes, workloads.size()), Hidden::as_note);
  add_remarks(remarks, shared_lines(warnings, workloads.size()), Hidden::as_warning, "warning: ");
  return remarks;
}

std::vector<Remark> study_remarks(const Results& results) {
  std::vector<Remark> remarks;
  if (!results.complete) {
    const auto pending = std::ranges::count(results.cells, Status::pending, &CellResult::status);
    remarks.push_back({pending == 0 ? "The run is not complete."
                                    : fmt::format("The run is not complete: {} pending.",
                                                  format_count(pending, "cell"))});
  }
  if (!results.paired) {
    remarks.push_back(
        {"The comparisons are unpaired: the backends were measured apart, so a change in the "
         "machine between them counts as a difference."});
  }
  add_remarks(remarks, results.warnings, Hidden::never, "warning: ");
  add_remarks(remarks, results.errors, Hidden::never, "error: ");
  return remarks;
}

}  // namespace torchlap::detail
