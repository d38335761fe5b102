#include "report/remarks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/quantities.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "report/wording.hpp"

namespace torchlap::detail {
namespace {

/// Of each of a sweep's skips, notes and warnings.
constexpr std::size_t kMostSharedLines = 12;

/// Texts, each with those of whom it is said, in the order of first appearance.
class Sayings {
 public:
  struct Saying {
    std::string text;
    std::vector<std::string> subjects;
  };

  /// The first text given under a key stands for the rest.
  void add(const std::string& key, const std::string& text, const std::string& subject) {
    const auto [entry, is_new] = index_.try_emplace(key, sayings_.size());
    if (is_new) {
      sayings_.push_back({text, {}});
    }
    sayings_[entry->second].subjects.push_back(shorten(printable(subject), 100));
  }
  void add(const std::string& text, const std::string& subject) { add(text, text, subject); }

  const std::vector<Saying>& all() const { return sayings_; }

 private:
  std::map<std::string, std::size_t> index_;
  std::vector<Saying> sayings_;
};

bool needs_reason(const CellResult& cell) {
  return cell.status != Status::ok && cell.status != Status::pending;
}

std::string reason_of(const CellResult& cell) {
  return fmt::format("{}{}{}", to_string(cell.status), cell.reason.empty() ? "" : ": ",
                     cell.reason);
}

/// `in_table` names those that the table has shown.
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

std::vector<std::string> warnings_of(const WorkloadView& workload, const CellResult& cell) {
  std::vector<std::string> warnings = cell.warnings;
  if (const Comparison* comparison = workload.comparison_of(cell)) {
    warnings.insert(warnings.end(), comparison->warnings.begin(), comparison->warnings.end());
  }
  return warnings;
}

/// Amdahl's law.
std::string attention_remark(const CellResult& cell, double percent) {
  const std::string share =
      fmt::format("attention is {:.1f}% of the time of {}", percent, printable(cell.backend));
  return percent >= 99 ? share
                       : fmt::format("{}, so no kernel can give more than {:.2f}x", share,
                                     100 / (100 - percent));
}

void add_shared_lines(std::vector<std::string>& remarks, const Sayings& sayings,
                      std::string_view noun) {
  const std::size_t shown = std::min(sayings.all().size(), kMostSharedLines);
  for (const auto& [text, cases] : std::span(sayings.all()).first(shown)) {
    remarks.push_back(cases.size() == 1 ? fmt::format("{} (on {})", text, cases.front())
                                        : fmt::format("{} (on {}, and {} more)", text,
                                                      cases.front(), cases.size() - 1));
  }
  if (const auto rest = static_cast<std::int64_t>(sayings.all().size() - shown); rest > 0) {
    remarks.push_back(fmt::format("... and {} in results.csv", format_count(rest, noun)));
  }
}

}  // namespace

std::vector<std::string> workload_remarks(const WorkloadView& workload) {
  Sayings reasons;
  Sayings notes;
  Sayings warnings;
  std::size_t ranked = 0;
  for (const CellResult* cell : workload.cells) {
    ranked += is_ranked(*cell) ? 1 : 0;
    if (needs_reason(*cell)) {
      reasons.add(reason_of(*cell), cell->backend);
    }
    for (const std::string& note :
         notes_of(*cell, {what_is_dispatched(workload) ? "dispatch" : ""})) {
      notes.add(note, cell->backend);
    }
    for (const std::string& warning : warnings_of(workload, *cell)) {
      warnings.add(warning, cell->backend);
    }
  }
  std::vector<std::string> remarks;
  for (const auto& [text, backends] : reasons.all()) {
    remarks.push_back(fmt::format("{}: {}", join(backends, ", "), text));
  }
  for (const auto& [text, backends] : notes.all()) {
    const bool of_all = ranked > 1 && backends.size() == workload.cells.size();
    remarks.push_back(of_all ? text : fmt::format("{}: {}", join(backends, ", "), text));
  }
  for (const CellResult* cell : workload.cells) {
    if (const auto share = cell->metric("attention_share")) {
      remarks.push_back(attention_remark(*cell, *share));
      break;
    }
  }
  for (const auto& [text, backends] : warnings.all()) {
    remarks.push_back(fmt::format("warning: {}: {}", join(backends, ", "), text));
  }
  return remarks;
}

std::vector<std::string> sweep_remarks(const std::vector<WorkloadView>& workloads,
                                       bool shows_dispatches) {
  std::vector<std::string> remarks;
  Sayings skips;
  Sayings notes;
  Sayings warnings;
  for (const WorkloadView& workload : workloads) {
    for (const CellResult* cell : workload.cells) {
      const std::string backend = printable(cell->backend);
      if (cell->status == Status::skipped) {
        skips.add(fmt::format("{}: {}", backend, reason_of(*cell)), workload.name);
      } else if (needs_reason(*cell)) {
        remarks.push_back(fmt::format("{} on {}: {}", backend,
                                      shorten(printable(workload.name), 200), reason_of(*cell)));
      }
      for (const std::string& note :
           notes_of(*cell, {"configuration", shows_dispatches ? "" : "dispatch"})) {
        notes.add(fmt::format("{}: {}", backend, note), workload.name);
      }
      for (const std::string& warning : warnings_of(workload, *cell)) {
        const std::string kind = warning.substr(0, warning.find_first_of(":0123456789"));
        warnings.add(fmt::format("{}: {}", backend, kind),
                     fmt::format("warning: {}: {}", backend, warning), workload.name);
      }
    }
  }
  add_shared_lines(remarks, skips, "other skip");
  add_shared_lines(remarks, notes, "other note");
  add_shared_lines(remarks, warnings, "other warning");
  return remarks;
}

std::vector<std::string> study_remarks(const Results& results) {
  std::vector<std::string> remarks;
  if (!results.complete) {
    const auto pending = std::ranges::count(results.cells, Status::pending, &CellResult::status);
    remarks.push_back(pending == 0 ? "The run is not complete."
                                   : fmt::format("The run is not complete: {} pending.",
                                                 format_count(pending, "cell")));
  }
  if (!results.paired) {
    remarks.emplace_back(
        "The comparisons are unpaired: the backends were measured apart, so a change in the "
        "machine between them counts as a difference.");
  }
  for (const std::string& warning : results.warnings) {
    remarks.push_back("warning: " + warning);
  }
  for (const std::string& error : results.errors) {
    remarks.push_back("error: " + error);
  }
  return remarks;
}

}  // namespace torchlap::detail
