#include "workers/separate_workers.hpp"

#include <algorithm>

#include "results/analysis.hpp"
#include "results/evidence.hpp"
#include "results/statistics.hpp"
#include "schedule/explain.hpp"
#include "workers/launch_totals.hpp"

namespace torchlap::detail {
namespace {

constexpr std::int64_t kRoundsPerLaunch = 20;
constexpr const char* kSeparateProcesses = "each backend has a process of its own";

/// Passes each backend's work to its own worker, and keeps the others stopped meanwhile.
class WorkerPerBackend : public Runner {
 public:
  void add(const std::string& backend, std::unique_ptr<WorkerRunner> worker) {
    worker->start();
    workers_[backend] = std::move(worker);
  }

  Plan describe() override { return workers_.begin()->second->describe(); }
  Loaded load() override { return workers_.begin()->second->load(); }
  void report(const Results& results) override { workers_.begin()->second->report(results); }

  Prepared prepare(const CellRequest& request) override {
    Prepared prepared =
        on(request.backend, [&](Runner& worker) { return worker.prepare(request); });
    prepared.unpairable = kSeparateProcesses;
    return prepared;
  }
  CellResult probe(CellResult cell) override {
    return on(cell.backend, [&](Runner& worker) { return worker.probe(cell); });
  }
  CellResult profile(CellResult cell) override {
    return on(cell.backend, [&](Runner& worker) { return worker.profile(cell); });
  }
  void release() override {
    for (const auto& [backend, worker] : workers_) {
      worker->release();
    }
  }

  std::vector<Sample> sample(const std::string& workload, std::span<const Slot> slots) override {
    std::vector<Sample> samples;
    while (!slots.empty()) {
      const std::string& backend = slots.front().backend;
      const auto turn =
          std::ranges::find_if(slots, [&](const Slot& slot) { return slot.backend != backend; }) -
          slots.begin();
      std::ranges::move(
          on(backend, [&](Runner& worker) { return worker.sample(workload, slots.first(turn)); }),
          std::back_inserter(samples));
      slots = slots.subspan(turn);
    }
    return samples;
  }

 private:
  template <class Call>
  std::invoke_result_t<Call, Runner&> on(const std::string& backend, const Call& call) {
    WorkerRunner& worker = *workers_.at(backend);
    try {
      auto result = call(worker);
      worker.pause();
      return result;
    } catch (const ProcessLost& lost) {
      throw ProcessLost(lost.status, lost.what(), backend, lost.killed);
    }
  }

  std::map<std::string, std::unique_ptr<WorkerRunner>> workers_;
};

bool was_timed_held(const CellResult& cell) {
  return cell.status == Status::ok && cell.without_launch_gaps;
}

bool was_timed_unheld(const CellResult& cell) {
  return cell.status == Status::ok && !was_timed_held(cell);
}

void warn_of_kept_gaps(std::span<CellResult> cells) {
  for (CellResult& cell : cells) {
    if (cell.status == Status::ok) {
      cell.warnings.emplace_back(
          "timed with launch gaps, like every backend here: one of the processes had to keep them");
    }
  }
}

}  // namespace

Loaded SeparateWorkers::load() {
  spare_ = options_.make_worker(options_.backends.front());
  return spare_->load();
}

std::unique_ptr<WorkerRunner> SeparateWorkers::fresh_worker(const std::string& backend) {
  std::unique_ptr<WorkerRunner> spare = std::move(spare_);
  return spare && backend == options_.backends.front() ? std::move(spare)
                                                       : options_.make_worker(backend);
}

void SeparateWorkers::launch(std::span<CellResult> cells, const RoundsContext& context,
                             bool first) {
  std::vector<CellResult*> order;
  for (CellResult& cell : cells) {
    order.push_back(&cell);
  }
  // The first launch makes the baseline's outputs, for the others to be checked against.
  if (!first) {
    std::ranges::shuffle(order, context.random);
  }
  if (options_.side_by_side) {
    WorkerPerBackend workers;
    for (const CellResult* cell : order) {
      workers.add(cell->backend, fresh_worker(cell->backend));
    }
    measure_cells(workers, cells, context);
    return;
  }
  for (CellResult* cell : order) {
    measure_cells(*fresh_worker(cell->backend), {cell, 1}, context);
  }
}

bool SeparateWorkers::is_decided(std::span<const CellResult> cells, std::int64_t planned) const {
  std::vector<const CellResult*> ranked;
  for (const CellResult& cell : cells) {
    if (is_ranked(cell)) {
      ranked.push_back(&cell);
    }
  }
  if (options_.is_decided) {
    return std::ranges::all_of(compare_cells(ranked, paired(), planned), options_.is_decided);
  }
  return std::ranges::all_of(ranked, [&](const CellResult* cell) {
    if (cell == ranked.front()) {
      return true;
    }
    const std::vector<double> ratios = log_ratios(*ranked.front(), *cell, paired());
    return !ratios.empty() && weigh_evidence(*ranked.front(), *cell, ratios, planned).settled;
  });
}

void SeparateWorkers::measure(std::span<CellResult> cells, const RoundsContext& context) {
  const TemporaryFolder folder;
  std::vector<CellResult> blank(cells.begin(), cells.end());
  std::erase_if(blank, [](const CellResult& cell) { return cell.status != Status::pending; });
  RoundsContext each = context;
  each.settings.explain = false;
  each.baseline_file = folder.path() / "baseline";
  if (options_.max_launches > 1) {
    each.max_rounds = std::max(kRoundsPerLaunch, context.settings.rounds.value_or(0));
    each.planned_comparisons = 1;  // a launch gives only a median, and no interval
  }
  const Seconds start = context.now();
  std::int64_t first_round = 0;
  bool started_over = false;
  std::map<std::string, LaunchTotals> totals;
  for (std::int64_t launch = 0; launch < options_.max_launches && !blank.empty(); ++launch) {
    each.probe = launch == 0;
    if (launch > 0) {
      const Seconds left = (context.now() - start) *
                           static_cast<double>(options_.max_launches - launch) /
                           static_cast<double>(launch);
      each.report_progress = [&context, left, launch](const Step&) {
        context.report_progress({.phase = Phase::sample, .rounds = launch, .time_left = left});
      };
    }
    std::vector<CellResult> taken = blank;
    this->launch(taken, each, launch == 0);
    if (launch == 0) {
      options_.judge(taken);
    }
    // One process that keeps its launch gaps decides it for all, and for earlier launches too.
    const bool stops_holding = each.may_hold && std::ranges::any_of(taken, was_timed_unheld);
    const bool starts_over =
        stops_holding && (launch > 0 || std::ranges::any_of(taken, was_timed_held));
    each.may_hold = each.may_hold && !stops_holding;
    std::int64_t rounds = 0;
    for (CellResult& cell : taken) {
      rounds = std::max(rounds, cell.rounds.empty() ? 0 : cell.rounds.back() + 1);
      if (cell.status != Status::ok) {
        std::erase_if(blank,
                      [&](const CellResult& other) { return other.backend == cell.backend; });
      }
      CellResult& total = *std::ranges::find(cells, cell.backend, &CellResult::backend);
      totals[total.backend].add(total, std::move(cell), launch, first_round);
    }
    first_round += rounds;
    if (starts_over) {
      launch = -1;
      first_round = 0;
      started_over = true;
    } else if (is_decided(cells, context.planned_comparisons)) {
      break;
    }
  }
  if (started_over) {
    warn_of_kept_gaps(cells);
  }
  explain(cells, std::move(blank), each, context);
}

void SeparateWorkers::explain(std::span<CellResult> cells, std::vector<CellResult> blank,
                              RoundsContext context, const RoundsContext& of_study) {
  std::vector<CellResult*> ranked;
  for (CellResult& cell : cells) {
    if (is_ranked(cell)) {
      ranked.push_back(&cell);
    }
  }
  const std::vector<Comparison> comparisons =
      compare_cells(ranked, paired(), of_study.planned_comparisons);
  if (blank.size() < 2 || (!of_study.settings.explain &&
                           std::ranges::none_of(comparisons, options_.needs_explaining))) {
    return;
  }
  WatchedRuns runs;
  context.settings.explain = true;
  context.max_rounds = 1;
  context.probe = false;
  context.watched_runs = &runs;
  context.ended = [](const CellResult& /*cell*/) {};  // the verdict stands
  launch(blank, context, /*first=*/false);
  // One process's layers can be faster than another's for as long as they live, and more so where
  // they do not live at the same time.
  add_explanations(ranked, runs, paired() ? 0.08 : 0.25);
  for (CellResult* cell : ranked) {
    if (!runs.contains(cell->backend)) {
      cell->warnings.emplace_back("not explained: its layers and operators could not be watched",
                                  "no_breakdown");
    }
  }
}

void SeparateWorkers::profile(CellResult& cell) {
  update_cell(cell, *fresh_worker(cell.backend), &Runner::profile);
}

}  // namespace torchlap::detail
