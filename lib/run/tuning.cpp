#include <fmt/format.h>

#include <algorithm>

#include "results/analysis.hpp"
#include "run/local_runner.hpp"
#include "schedule/rounds.hpp"

namespace torchlap::detail {

// The search is a study of its own, with each configuration as a backend. Only its winner's name is
// kept, so that the luck which made it win is not in the result.
bool LocalRunner::tune(Backend& backend, const std::string& baseline_file, CellResult& result) {
  constexpr Seconds kDefaultSearchBudget{2};
  const std::vector<Params> configurations = std::exchange(backend.configurations, {});
  std::vector<CellResult> cells;
  for (const Params& configuration : configurations) {
    Backend candidate = backend;
    candidate.name =
        fmt::format("{} ({}: {})", backend.name, cells.size() + 1, configuration.to_string());
    candidate.params.update(configuration);
    cells.push_back({.workload = result.workload, .backend = candidate.name});
    backends_[cells.back().backend] = std::move(candidate);
  }
  const std::string first = current_->first;
  const StudyOptions& options = study_.options;
  std::mt19937_64 random(options.seed);
  measure_cells(*this, cells,
                {.settings = {.budget = options.budget.value_or(kDefaultSearchBudget),
                              .rounds = options.rounds,
                              .pairing = Pairing::runs},
                 .random = random,
                 .now = [this] { return ops_for(device()).now(); },
                 .baseline_file = baseline_file,
                 .probe = false,
                 .release = false});
  current_->first = first;
  for (const CellResult& cell : cells) {
    current_->cells.erase(cell.backend);
    backends_.erase(cell.backend);
  }

  const auto best = std::ranges::min_element(cells, {}, [](const CellResult& cell) {
    return std::pair(!is_ranked(cell) ? (cell.status == Status::skipped ? 2 : 1) : 0,
                     cell.metric("median_time").value_or(0));
  });
  const Params& configuration = configurations[best - cells.begin()];
  if (!is_ranked(*best)) {
    result.status = best->status;
    result.reason = best->status == Status::skipped
                        ? best->reason
                        : fmt::format("no configuration works; with {}: {}",
                                      configuration.to_string(), best->reason);
    return false;
  }
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].status != Status::ok && cells[i].status != Status::skipped) {
      result.warnings.push_back(fmt::format("the configuration {} was left out as {}: {}",
                                            configurations[i].to_string(),
                                            to_string(cells[i].status), cells[i].reason));
    }
  }
  backend.params.update(configuration);
  result.notes["configuration"] = configuration.to_string();
  return true;
}

}  // namespace torchlap::detail
