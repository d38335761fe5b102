#include "schedule/rounds.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <list>

#include "results/analysis.hpp"
#include "results/statistics.hpp"
#include "schedule/round_layout.hpp"
#include "schedule/sample_log.hpp"
#include "schedule/warm_up.hpp"

namespace torchlap::detail {
namespace {

/// A short call can have its verdict within a few rounds, but this much more costs little and makes
/// the estimate several times closer.
constexpr Seconds kLeastSampling{0.5};

/// One attempt at a workload, in one process. The caller's cells change only as each one ends.
class Attempt {
 public:
  Attempt(Runner& runner, const RoundsContext& context) : runner_(runner), context_(context) {}

  void run(std::span<CellResult> cells) {
    for (CellResult& cell : cells) {
      if (cell.status == Status::pending) {
        prepare(cell);
      }
    }
    for (Live& live : live_) {
      warm(live);
    }
    drop_ended();
    if (!live_.empty()) {
      take_rounds();
    }
    for (Live& live : live_) {
      conclude(live);
    }
    for (Live& live : live_) {
      *live.destination = std::move(live.cell);
    }
  }

 private:
  struct Live {
    CellResult* destination;
    CellResult cell;
    RoundLayout::Entrant entrant;
    SampleLog log;
    SampleLog throttled_log;
  };

  void prepare(CellResult& cell) {
    context_.tell({.phase = Phase::check, .backend = cell.backend});
    Prepared prepared = runner_.prepare(cell.workload, cell.backend, context_.baseline_file);
    live_.push_back({.destination = &cell,
                     .cell = std::move(prepared.cell),
                     .entrant = {.backend = cell.backend,
                                 .batchable = prepared.batchable,
                                 .wants_lead_in = prepared.wants_lead_in}});
    drop_ended();
  }

  static void note_failure(Live& live, const Sample& sample) {
    if (sample.status != Status::ok && live.cell.status == Status::ok) {
      live.cell.status = sample.status;
      live.cell.reason = sample.reason;
    }
  }

  void drop_ended() {
    live_.remove_if([&](Live& live) {
      if (live.cell.status == Status::ok) {
        return false;
      }
      if (layout_) {
        layout_->remove(live.cell.backend);
      }
      *live.destination = std::move(live.cell);
      context_.ended(*live.destination);
      return true;
    });
  }

  void warm(Live& live) {
    struct Ended : std::exception {};
    const auto time_calls = [&](std::int64_t calls) {
      context_.tell({.phase = Phase::warm_up, .backend = live.cell.backend});
      const Slot slot{live.cell.backend, calls};
      const Sample sample = runner_.sample(live.cell.workload, {&slot, 1}).at(0);
      note_failure(live, sample);
      if (sample.status != Status::ok) {
        throw Ended();
      }
      return sample.seconds;
    };
    try {
      const WarmUp found = warm_up(time_calls, context_.now, context_.settings.min_warm_up,
                                   context_.settings.budget);
      live.entrant.call_seconds = found.call_seconds;
      live.entrant.cost_seconds = live.entrant.batchable ? found.call_seconds : found.cost_seconds;
      if (found.capped) {
        live.cell.warnings.emplace_back("warm-up reached its cap while times were still falling");
      }
    } catch (const Ended&) {
      return;
    }
  }

  void take_round() {
    const std::vector<Slot> slots = layout_->next(context_.random);
    const std::vector<Sample> samples = runner_.sample(live_.front().cell.workload, slots);
    const auto throttled = std::ranges::find_if(
        samples, [](const Sample& sample) { return !sample.throttled.empty(); });
    if (throttled != samples.end()) {
      throttle_reason_ = throttled->throttled;
      ++throttled_rounds_;
    }
    for (std::size_t i = 0; i < slots.size(); ++i) {
      Live& live = *std::ranges::find_if(
          live_, [&](const Live& l) { return l.cell.backend == slots[i].backend; });
      note_failure(live, samples.at(i));
      if (slots[i].kept) {
        (throttled == samples.end() ? live.log : live.throttled_log).add(samples[i], rounds_);
      }
    }
    layout_->observe(slots, samples);
    ++rounds_;
    drop_ended();
  }

  bool all_throttled() const { return throttled_rounds_ == rounds_; }
  const SampleLog& log_of(const Live& live) const {
    return all_throttled() ? live.throttled_log : live.log;
  }

  bool is_resolved() {
    for (Live& live : live_) {
      log_of(live).copy_times(live.cell);
    }
    const CellResult& baseline = live_.front().cell;
    if (live_.size() == 1) {
      std::vector<double> times = baseline.samples_s;
      for (double& time : times) {
        time = std::log(std::max(time, 1e-12));
      }
      return estimate(std::move(times), 1).half_width() <= 0.01;
    }
    return std::all_of(std::next(live_.begin()), live_.end(), [&](const Live& live) {
      return is_settled(
          estimate(log_ratios(baseline, live.cell, true), context_.planned_comparisons));
    });
  }

  /// The rounds that must still be taken, whatever the time.
  std::int64_t rounds_owed() const {
    const Settings& settings = context_.settings;
    if (settings.rounds) {
      return *settings.rounds - rounds_;
    }
    if (settings.budget) {
      return 1 - rounds_;
    }
    // Dropped rounds are made up for, but not without end.
    const std::int64_t needed =
        observations_needed(live_.size() > 1 ? context_.planned_comparisons : 1);
    return std::min(needed - (live_.empty() ? 0 : log_of(live_.front()).added()),
                    3 * needed - rounds_);
  }

  std::string opening_notice(Seconds budget) const {
    const Seconds round = layout_->expected_duration();
    const std::int64_t needed = observations_needed(context_.planned_comparisons);
    const Seconds total = static_cast<double>(needed) * round;
    if (live_.size() < 2 || context_.settings.rounds || context_.max_rounds || total <= budget) {
      return "";
    }
    return fmt::format(
        "a verdict needs {} rounds, which take about {:.3g} s{}", needed, total.count(),
        context_.settings.budget ? fmt::format(": more than the budget of {:g} s", budget.count())
                                 : "");
  }

  void take_rounds() {
    std::vector<RoundLayout::Entrant> entrants;
    entrants.reserve(live_.size());
    for (const Live& live : live_) {
      entrants.push_back(live.entrant);
    }
    layout_.emplace(std::move(entrants));

    const Seconds budget =
        context_.settings.rounds
            ? Seconds(0)
            : context_.settings.budget.value_or(context_.settings.default_budget);
    const Seconds start = context_.now();
    std::int64_t next_look = 1;
    while (!live_.empty() && rounds_ != context_.max_rounds) {
      const Seconds spent = context_.now() - start;
      const std::int64_t owed = rounds_owed();
      if (owed <= 0 && spent >= budget) {
        break;
      }
      if (owed <= 0 && spent >= kLeastSampling && rounds_ >= next_look) {
        if (is_resolved()) {
          break;
        }
        next_look = rounds_ + 1 + rounds_ / 32;  // each look sorts every sample
      }
      const Seconds round =
          rounds_ == 0 ? layout_->expected_duration() : spent / static_cast<double>(rounds_);
      context_.tell({.phase = Phase::sample,
                     .rounds = rounds_,
                     .time_left = std::max(budget - spent, static_cast<double>(owed) * round),
                     .notice = rounds_ == 0 ? opening_notice(budget) : ""});
      take_round();
    }
  }

  void conclude(Live& live) {
    CellResult& cell = live.cell;
    log_of(live).summarise(cell);
    cell.metrics["calls_per_sample"] = {static_cast<double>(layout_->calls())};
    if (throttled_rounds_ > 0) {
      cell.metrics["throttled_rounds"] = {static_cast<double>(throttled_rounds_), "",
                                          Better::lower};
      cell.warnings.push_back(
          all_throttled()
              ? fmt::format("the device was throttled ({}) in all {} rounds, so they were kept",
                            throttle_reason_, rounds_)
              : fmt::format("{} of {} rounds were dropped: the device was throttled ({})",
                            throttled_rounds_, rounds_, throttle_reason_));
    }
    if (context_.probe) {
      context_.tell({.phase = Phase::probe, .backend = cell.backend, .rounds = rounds_});
      amend(cell, runner_, &Runner::probe);
    }
  }

  Runner& runner_;
  const RoundsContext& context_;
  std::list<Live> live_;
  std::optional<RoundLayout> layout_;
  std::int64_t rounds_ = 0;
  std::int64_t throttled_rounds_ = 0;
  std::string throttle_reason_;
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
                                            .warnings = cell.warnings});
  amended.samples_s = std::move(cell.samples_s);
  amended.rounds = std::move(cell.rounds);
  amended.launches = std::move(cell.launches);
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
