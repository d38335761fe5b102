#include "schedule/rounds.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "schedule/sampler.hpp"
#include "schedule/warm_up.hpp"

namespace torchlap::detail {
namespace {

/// One attempt at a workload, in one process.
class Attempt {
 public:
  Attempt(Runner& runner, const RoundsContext& context) : runner_(runner), context_(context) {}

  void run(std::span<CellResult> cells) {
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
    if (context_.probe) {
      for (ScheduledCell& scheduled : cells_) {
        context_.tell(
            {.phase = Phase::probe, .backend = scheduled.cell.backend, .rounds = sampler.rounds()});
        amend(scheduled.cell, runner_, &Runner::probe);
      }
    }
    for (ScheduledCell& scheduled : cells_) {
      *scheduled.destination = std::move(scheduled.cell);
    }
  }

 private:
  void prepare(CellResult& cell) {
    context_.tell({.phase = Phase::check, .backend = cell.backend});
    Prepared prepared = runner_.prepare(cell.workload, cell.backend, context_.baseline_file);
    cells_.push_back({.destination = &cell,
                      .cell = std::move(prepared.cell),
                      .entrant = {.backend = cell.backend,
                                  .batchable = prepared.batchable,
                                  .wants_lead_in = prepared.wants_lead_in},
                      .unmixable = std::move(prepared.unmixable)});
    drop_ended(cells_, context_);
  }

  /// The baseline has warmed all that such a cell shares with it, and its own kernel has had every
  /// call of a long run, at no more cost than a warm one's.
  bool is_warmed_by_baseline(const ScheduledCell& scheduled) const {
    const double warm = cells_.front().entrant.call_seconds;
    const auto cold = scheduled.cell.metric("cold_time");
    return scheduled.unmixable.empty() && context_.settings.min_warm_up.count() == 0 &&
           warm >= kLongRun.count() && cold && *cold <= 1.5 * warm;
  }

  void warm(ScheduledCell& scheduled) {
    RoundLayout::Entrant& entrant = scheduled.entrant;
    const std::optional<double> cold = scheduled.cell.metric("cold_time");
    if (is_warmed_by_baseline(scheduled)) {
      entrant.call_seconds = entrant.cost_seconds = *cold;
      return;
    }
    struct Ended : std::exception {};
    const auto time_calls = [&](std::int64_t calls) {
      context_.tell({.phase = Phase::warm_up, .backend = entrant.backend});
      const Slot slot{entrant.backend, calls};
      const Sample sample = runner_.sample(scheduled.cell.workload, {&slot, 1}).at(0);
      scheduled.note_failure(sample);
      if (sample.status != Status::ok) {
        throw Ended();
      }
      return sample.seconds;
    };
    try {
      const WarmUp found = warm_up(time_calls, context_.now, context_.settings.min_warm_up,
                                   context_.settings.budget, cold);
      entrant.call_seconds = found.call_seconds;
      entrant.cost_seconds = entrant.batchable ? found.call_seconds : found.cost_seconds;
      if (found.capped) {
        scheduled.cell.warnings.emplace_back(
            "warm-up reached its cap while times were still falling");
      }
    } catch (const Ended&) {
      return;
    }
  }

  Runner& runner_;
  const RoundsContext& context_;
  ScheduledCells cells_;
};

}  // namespace

void amend(CellResult& cell, Runner& runner, CellResult (Runner::*operation)(CellResult)) {
  CellResult amended = (runner.*operation)({.workload = cell.workload,
                                            .backend = cell.backend,
                                            .params = cell.params,
                                            .status = cell.status,
                                            .metrics = cell.metrics,
                                            .stages = cell.stages,
                                            .notes = cell.notes,
                                            .warnings = cell.warnings,
                                            .kernel = cell.kernel});
  amended.samples_s = std::move(cell.samples_s);
  amended.rounds = std::move(cell.rounds);
  amended.launches = std::move(cell.launches);
  amended.paired_calls = std::move(cell.paired_calls);
  cell = std::move(amended);
}

void measure_cells(Runner& runner, std::span<CellResult> cells, const RoundsContext& context) {
  while (std::ranges::count(cells, Status::pending, &CellResult::status) > 0) {
    try {
      Attempt(runner, context).run(cells);
      if (context.release) {
        runner.release();
      }
    } catch (const ProcessLost& lost) {
      // With no culprit to leave out, another attempt would end the same way.
      const bool has_culprit = std::ranges::any_of(cells, [&](const CellResult& cell) {
        return cell.status == Status::pending && cell.backend == lost.backend;
      });
      for (CellResult& cell : cells) {
        if (cell.status == Status::pending && (!has_culprit || cell.backend == lost.backend)) {
          cell.status = lost.status;
          cell.reason = lost.what();
          context.ended(cell);
        } else if (cell.status == Status::ok) {
          cell.warnings.push_back(fmt::format("after this workload was measured, {}", lost.what()));
        }
      }
    }
  }
}

}  // namespace torchlap::detail
