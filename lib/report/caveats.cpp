#include "report/caveats.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/in_order.hpp"
#include "report/wording.hpp"
#include "results/finding.hpp"
#include "results/identity.hpp"

namespace torchlap::detail {
namespace {

constexpr std::size_t kMaxCaveatLines = 5;

/// Statements, each with the workloads on which it holds, in the order of first appearance.
class Caveats {
 public:
  /// The workloads are named between `opening` and `ending`.
  void add(const std::string& opening, const std::string& ending, const std::string& workload) {
    caveats_[{opening, ending}].push_back(workload);
  }

  /// `all` is the study's number of workloads. A statement that holds on every one names none.
  std::vector<std::string> lines(std::size_t all) const {
    std::vector<std::string> lines;
    for (const auto& [words, workloads] : caveats_) {
      const auto& [opening, ending] = words;
      if (lines.size() == kMaxCaveatLines) {
        lines.push_back(fmt::format("... and {} more.", caveats_.size() - kMaxCaveatLines));
        break;
      }
      lines.push_back(fmt::format("{}{}{}.", opening,
                                  workloads.size() == all ? "" : " on " + workloads_text(workloads),
                                  ending));
    }
    return lines;
  }

 private:
  InOrder<std::pair<std::string, std::string>, std::vector<std::string>> caveats_;
};

/// As in "flash crashed".
std::string status_clause(const CellResult& cell) {
  const auto predicate = [&]() -> std::string_view {
    switch (cell.status) {
      case Status::wrong:
        return "is wrong";
      case Status::unused:
        return "took no effect";
      case Status::timeout:
        return "timed out";
      case Status::skipped:
        return "was skipped";
      case Status::failed:
      case Status::crashed:
        return to_string(cell.status);
      default:
        return "was not timed";
    }
  };
  return fmt::format("{} {}", name_text(cell.backend), predicate());
}

void add_lost_baseline(Caveats& caveats, const WorkloadView& workload) {
  const CellResult& first = *workload.cells.front();
  if (!workload.comparisons.empty() && workload.comparisons.front()->baseline != first.backend) {
    caveats.add(
        status_clause(first),
        fmt::format(", so {} is the baseline", name_text(workload.comparisons.front()->baseline)),
        workload.name);
  }
}

void add_doubts(Caveats& caveats, const WorkloadView& workload) {
  for (const Comparison* comparison : workload.comparisons) {
    if (const auto unequal = unfair_work(workload, *comparison)) {
      caveats.add(name_text(comparison->backend) + " gets no verdict",
                  ", since the work is unequal: " + *unequal, workload.name);
    }
  }
  if (std::ranges::any_of(workload.cells,
                          [](const CellResult* cell) { return !is_checked(*cell); })) {
    caveats.add("Outputs were not checked", ", so a backend that is fast may be wrong",
                workload.name);
  }
  if (!workload.comparisons.empty() &&
      std::ranges::any_of(workload.cells, &CellResult::no_outputs)) {
    caveats.add("Outputs were not checked",
                ", since the pipeline returns none, so a backend that is fast may be wrong",
                workload.name);
  }
  if (!workload.comparisons.empty() &&
      std::ranges::any_of(workload.cells, &CellResult::constant_outputs)) {
    caveats.add("The outputs are constant",
                ", which checks nothing, so a backend that is fast may be wrong", workload.name);
  }
  if (std::ranges::any_of(workload.cells, &CellResult::constant_inputs)) {
    caveats.add("Inputs were constant",
                ", so a backend that skips work may pass, and real data may be slower. Give real "
                "values, as in @ids.npy",
                workload.name);
  }
}

void add_same_kernels(Caveats& caveats, const WorkloadView& workload) {
  std::vector<const CellResult*> left = workload.cells;
  std::erase_if(left,
                [](const CellResult* cell) { return !is_ranked(*cell) || !cell->kernel_alone; });
  while (!left.empty()) {
    const CellResult& first = *left.front();
    const auto is_twin = [&](const CellResult* cell) {
      return cell == &first || (cell->kernel == first.kernel && cell->params == first.params);
    };
    std::vector<std::string> twins;
    for (const CellResult* cell : left) {
      if (is_twin(cell)) {
        twins.push_back(name_text(cell->backend));
      }
    }
    if (twins.size() > 1) {
      caveats.add(fmt::format("{} ran the very same kernel ({})", list_text(twins, "and"),
                              name_text(first.kernel)),
                  "", workload.name);
    }
    std::erase_if(left, is_twin);
  }
}

}  // namespace

std::vector<std::string> fault_lines(const Results& results, std::size_t workloads) {
  Caveats faults;
  for (const CellResult& cell : results.cells) {
    if (cell.status == Status::wrong) {
      faults.add(status_clause(cell), ": do not use it", cell.workload);
    } else if (beats_ceiling(cell)) {
      faults.add(name_text(cell.backend) + " is far faster than this device can be",
                 ", so it gets no verdict: work is skipped, cached or miscounted", cell.workload);
    }
  }
  for (const CellResult& cell : results.cells) {
    if (cell.status != Status::wrong && is_fault(cell.status)) {
      faults.add(status_clause(cell), "", cell.workload);
    }
  }
  return faults.lines(workloads);
}

std::vector<std::string> caveat_lines(const std::vector<WorkloadView>& workloads,
                                      bool between_builds) {
  Caveats caveats;
  for (const WorkloadView& workload : workloads) {
    add_doubts(caveats, workload);
  }
  for (const WorkloadView& workload : workloads) {
    add_lost_baseline(caveats, workload);
  }
  for (const WorkloadView& workload : workloads) {
    if (!between_builds) {
      add_same_kernels(caveats, workload);
    }
  }
  return caveats.lines(workloads.size());
}

}  // namespace torchlap::detail
