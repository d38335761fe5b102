#include "schedule/tuning.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "results/analysis.hpp"
#include "results/quality.hpp"

namespace torchlap::detail {
namespace {

constexpr Seconds kDefaultSearchBudget{2};

/// Shows each configuration of one backend as a backend, named by its index.
class Candidates : public CellRunner {
 public:
  Candidates(CellRunner& runner, CellRequest tuned) : runner_(runner), tuned_(std::move(tuned)) {}

  Prepared prepare(const CellRequest& request) override {
    Prepared prepared = runner_.prepare(
        {tuned_.workload, tuned_.backend, tuned_.baseline_file, std::stoll(request.backend), true});
    prepared.cell.backend = request.backend;
    prepared.unpairable = "it is a configuration";
    return prepared;
  }

  std::vector<Sample> sample(const std::string& workload, std::span<const Slot> slots) override {
    std::vector<Slot> named(slots.begin(), slots.end());
    for (Slot& slot : named) {
      slot.candidate = std::stoll(std::exchange(slot.backend, tuned_.backend));
    }
    return runner_.sample(workload, named);
  }

 private:
  CellRunner& runner_;
  CellRequest tuned_;
};

/// The fastest that works, of those within the bar if any is. Or else one that failed, which says
/// more than one that was skipped.
std::int64_t best_candidate(const std::vector<CellResult>& cells, const std::string& bar) {
  const auto rank = [&](const CellResult& cell) {
    const int fault = cell.status == Status::skipped ? 2 : 1;
    const bool loses =
        (cell.differs && bar == kMeasureQuality) || !why_too_lossy(cell, bar).empty();
    return std::tuple(is_ranked(cell) ? 0 : fault, is_ranked(cell) && loses,
                      cell.metric("median_time").value_or(0));
  };
  return std::ranges::min_element(cells, {}, rank) - cells.begin();
}

std::vector<Warning> left_out(const std::vector<Params>& configurations,
                              const std::vector<CellResult>& cells) {
  std::vector<Warning> warnings;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].status != Status::ok && cells[i].status != Status::skipped) {
      warnings.emplace_back(
          fmt::format("the configuration {} was left out as {}: {}", configurations[i].to_string(),
                      to_string(cells[i].status), cells[i].reason),
          "left_out");
    }
  }
  return warnings;
}

}  // namespace

Prepared tune_and_prepare(CellRunner& runner, CellRequest request, const Settings& settings,
                          const std::function<Seconds()>& now,
                          const std::function<void()>& between_samples) {
  Prepared untuned = runner.prepare(request);
  const std::vector<Params> configurations = std::exchange(untuned.configurations, {});
  if (configurations.empty()) {
    return untuned;
  }
  std::vector<CellResult> cells(configurations.size());
  for (std::size_t i = 0; i < cells.size(); ++i) {
    cells[i] = {.workload = request.workload, .backend = std::to_string(i)};
  }
  Candidates candidates(runner, request);
  std::mt19937_64 random(settings.seed);
  time_cells(candidates, cells,
             {.settings = {.budget = settings.budget.value_or(kDefaultSearchBudget),
                           .rounds = settings.rounds,
                           .pairing = Pairing::runs},
              .random = random,
              .now = now,
              .report_progress = [&](const Step&) { between_samples(); }});

  request.configuration = best_candidate(cells, settings.quality);
  const CellResult& best = cells[*request.configuration];
  const std::string name = configurations[*request.configuration].to_string();
  if (!is_ranked(best)) {
    untuned.cell.status = best.status;
    untuned.cell.reason =
        best.status == Status::skipped
            ? best.reason
            : fmt::format("no configuration works; with {}: {}", name, best.reason);
    return untuned;
  }
  Prepared prepared = runner.prepare(request);
  prepared.cell.notes["configuration"] = name;
  std::ranges::copy(left_out(configurations, cells), std::back_inserter(prepared.cell.warnings));
  return prepared;
}

}  // namespace torchlap::detail
