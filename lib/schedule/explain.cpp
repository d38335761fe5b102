#include "schedule/explain.hpp"

#include <algorithm>

#include "results/statistics.hpp"
#include "schedule/breakdown.hpp"
#include "schedule/differences.hpp"

namespace torchlap::detail {
namespace {

/// One run of a pipeline that takes microseconds would show little but cold caches.
std::int64_t watched_rounds(const CellResult& baseline, bool explains) {
  const double seconds = std::max(median(baseline.samples_s), 1e-9);
  return static_cast<std::int64_t>(explains ? std::clamp(0.5 / seconds, 7.0, 30.0)
                                            : std::clamp(0.01 / seconds, 1.0, 9.0));
}

}  // namespace

WatchedRuns take_watched_runs(CellRunner& runner, ScheduledCells& cells,
                              const RoundsContext& context) {
  const bool explains = context.settings.explain;
  std::map<std::string, CellResult*> watched;
  for (ScheduledCell& scheduled : cells) {
    if (scheduled.state.can_be_watched && scheduled.result.status == Status::ok &&
        !scheduled.result.samples_s.empty() && (explains || &scheduled == &cells.front())) {
      watched[scheduled.result.backend] = &scheduled.result;
    }
  }
  WatchedRuns runs;
  const CellResult& baseline = cells.front().result;
  std::mt19937_64 random(context.settings.seed);
  for (std::int64_t left = watched.empty() ? 0 : watched_rounds(baseline, explains);
       left > 0 && !watched.empty(); --left) {
    context.report_progress({.phase = Phase::probe, .backend = baseline.backend});
    std::vector<Slot> slots;
    slots.reserve(watched.size());
    for (const auto& [backend, cell] : watched) {
      slots.push_back({.backend = backend, .watched = true});
    }
    std::ranges::shuffle(slots, random);
    std::vector<Sample> samples = runner.sample(baseline.workload, slots);
    for (std::size_t i = 0; i < slots.size(); ++i) {
      const std::string& backend = slots[i].backend;
      if (samples.at(i).status == Status::ok) {
        runs[backend].push_back(std::move(samples[i].watched));
      } else {
        watched[backend]->warnings.emplace_back("no breakdown: " + samples[i].reason,
                                                "no_breakdown");
        watched.erase(backend);
        runs.erase(backend);
      }
    }
  }
  return runs;
}

void add_explanations(std::span<CellResult* const> cells, const WatchedRuns& runs,
                      double allowance) {
  for (CellResult* cell : cells) {
    const auto own = runs.find(cell->backend);
    if (own == runs.end()) {
      continue;
    }
    cell->breakdown = breakdown_of(own->second);
    if (const auto theirs = runs.find(cells.front()->backend);
        theirs != runs.end() && theirs != own) {
      cell->explanation = {theirs->first, differences_of(theirs->second, own->second, allowance)};
    }
  }
}

}  // namespace torchlap::detail
