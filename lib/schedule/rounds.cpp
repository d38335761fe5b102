#include "schedule/rounds.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "schedule/explain.hpp"
#include "schedule/sampler.hpp"
#include "schedule/tuning.hpp"
#include "schedule/warm_up.hpp"

namespace torchlap::detail {
namespace {

/// One attempt at a workload, in one process.
class Attempt {
 public:
  Attempt(CellRunner& runner, const RoundsContext& context) : runner_(runner), context_(context) {}

  /// With no `prober`, the cells are not probed.
  void run(std::span<CellResult> cells, Runner* prober) {
    for (CellResult& cell : cells) {
      if (cell.status == Status::pending) {
        prepare(cell);
      }
    }
    for (ScheduledCell& scheduled : cells_) {
      warm(scheduled);
    }
    drop_ended(cells_, context_);
    if (cells_.empty()) {
      return;
    }
    Sampler sampler(runner_, context_, cells_);
    sampler.run();
    if (context_.watched_runs != nullptr && !cells_.empty()) {
      context_.watched_runs->merge(take_watched_runs(runner_, cells_, context_));
    }
    if (prober != nullptr) {
      explain();
      for (ScheduledCell& scheduled : cells_) {
        context_.report_progress({.phase = Phase::probe,
                                  .backend = scheduled.result.backend,
                                  .rounds = sampler.rounds()});
        update_cell(scheduled.result, *prober, &Runner::probe);
      }
    }
    for (ScheduledCell& scheduled : cells_) {
      *scheduled.destination = std::move(scheduled.result);
    }
  }

 private:
  void explain() {
    std::vector<CellResult*> results;
    for (ScheduledCell& scheduled : cells_) {
      results.push_back(&scheduled.result);
    }
    if (!results.empty()) {
      add_explanations(results, take_watched_runs(runner_, cells_, context_));
    }
  }

  void prepare(CellResult& cell) {
    const auto report = [&] {
      context_.report_progress({.phase = Phase::check, .backend = cell.backend});
    };
    report();
    Prepared prepared =
        tune_and_prepare(runner_, {cell.workload, cell.backend, context_.baseline_file},
                         context_.settings, context_.now, report);
    cells_.push_back({.destination = &cell,
                      .result = std::move(prepared.cell),
                      .state = {.warmed = {.backend = cell.backend,
                                           .batchable = prepared.batchable,
                                           .wants_lead_in = prepared.wants_lead_in,
                                           .wants_hold = prepared.wants_hold && context_.may_hold},
                                .unpairable = std::move(prepared.unpairable),
                                .timed_calls = std::move(prepared.timed_calls),
                                .can_be_watched = prepared.can_be_watched}});
    drop_ended(cells_, context_);
  }

  /// Whether the cell needs no warm-up of its own. It differs from the warm baseline only in its
  /// kernel, and its cold run was long, and about as fast as the baseline's warm ones.
  bool is_warmed_by_baseline(const ScheduledCell& scheduled) const {
    const double warm = cells_.front().state.warmed.call_seconds;
    const auto cold = scheduled.result.metric("cold_time");
    return scheduled.state.unpairable.empty() && context_.settings.min_warm_up.count() == 0 &&
           warm >= kLongRun.count() && cold && *cold <= 1.5 * warm;
  }

  void warm(ScheduledCell& scheduled) {
    RoundLayout::WarmedCell& warmed = scheduled.state.warmed;
    const std::optional<double> cold = scheduled.result.metric("cold_time");
    if (is_warmed_by_baseline(scheduled)) {
      warmed.call_seconds = warmed.cost_seconds = *cold;
      return;
    }
    struct Ended : std::exception {};
    const auto time_calls = [&](std::int64_t calls) {
      context_.report_progress({.phase = Phase::warm_up, .backend = warmed.backend});
      const Slot slot{warmed.backend, calls};
      const Sample sample = runner_.sample(scheduled.result.workload, {&slot, 1}).at(0);
      scheduled.note_failure(sample);
      if (sample.status != Status::ok) {
        throw Ended();
      }
      return sample.seconds;
    };
    try {
      const WarmUp found = warm_up(time_calls, context_.now, context_.settings.min_warm_up,
                                   context_.settings.budget, cold);
      warmed.call_seconds = found.call_seconds;
      warmed.cost_seconds = warmed.batchable ? found.call_seconds : found.cost_seconds;
      if (found.capped) {
        scheduled.result.warnings.emplace_back(
            "warm-up reached its cap while times were still falling");
      }
    } catch (const Ended&) {
      return;
    }
  }

  CellRunner& runner_;
  const RoundsContext& context_;
  ScheduledCells cells_;
};

}  // namespace

void update_cell(CellResult& cell, Runner& runner, CellResult (Runner::*operation)(CellResult)) {
  CellResult brief = cell;
  brief.samples_s.clear();
  brief.rounds.clear();
  brief.launches.clear();
  brief.paired_calls.reset();
  brief.explanation.reset();
  CellResult updated = (runner.*operation)(std::move(brief));
  updated.samples_s = std::move(cell.samples_s);
  updated.rounds = std::move(cell.rounds);
  updated.launches = std::move(cell.launches);
  updated.paired_calls = std::move(cell.paired_calls);
  updated.explanation = std::move(cell.explanation);
  cell = std::move(updated);
}

void time_cells(CellRunner& runner, std::span<CellResult> cells, const RoundsContext& context) {
  Attempt(runner, context).run(cells, nullptr);
}

void measure_cells(Runner& runner, std::span<CellResult> cells, const RoundsContext& context) {
  while (std::ranges::count(cells, Status::pending, &CellResult::status) > 0) {
    try {
      Attempt(runner, context).run(cells, context.probe ? &runner : nullptr);
      runner.release();
    } catch (const ProcessLost& lost) {
      // With no culprit to leave out, another attempt would end the same way.
      const bool has_culprit = std::ranges::any_of(cells, [&](const CellResult& cell) {
        return cell.status == Status::pending && cell.backend == lost.backend;
      });
      for (CellResult& cell : cells) {
        if (cell.status == Status::pending && (!has_culprit || cell.backend == lost.backend)) {
          lost.end(cell);
          context.ended(cell);
        } else if (cell.status == Status::ok) {
          cell.warnings.emplace_back(
              fmt::format("after this workload was measured, {}", lost.what()), "lost_worker");
        }
      }
    }
  }
}

}  // namespace torchlap::detail
