#include "schedule/sampler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "results/analysis.hpp"

namespace torchlap::detail {
namespace {

/// A short call can have its verdict within a few rounds, but this much more costs little and makes
/// the estimate several times closer.
constexpr Seconds kMinSampling{0.5};

std::vector<RoundLayout::WarmedCell> warmed_cells_of(const ScheduledCells& cells) {
  std::vector<RoundLayout::WarmedCell> warmed_cells(cells.size());
  std::ranges::transform(cells, warmed_cells.begin(),
                         [](const ScheduledCell& one) { return one.state.warmed; });
  return warmed_cells;
}

/// Says when to look at the samples again. Each look sorts them all, so the gaps grow.
class Looks {
 public:
  bool due(std::int64_t samples) {
    if (samples < next_) {
      return false;
    }
    next_ = samples + 1 + samples / 32;
    return true;
  }

 private:
  std::int64_t next_ = 1;
};

}  // namespace

void ScheduledCell::note_failure(const Sample& sample) {
  if (sample.status != Status::ok && result.status == Status::ok) {
    result.status = sample.status;
    result.reason = sample.reason;
  }
}

void drop_ended(ScheduledCells& cells, const RoundsContext& context) {
  cells.remove_if([&](ScheduledCell& scheduled) {
    if (scheduled.result.status == Status::ok) {
      return false;
    }
    *scheduled.destination = std::move(scheduled.result);
    context.ended(*scheduled.destination);
    return true;
  });
}

Sampler::Sampler(CellRunner& runner, const RoundsContext& context, ScheduledCells& cells)
    : runner_(runner),
      context_(context),
      settings_(context.settings),
      cells_(cells),
      layout_(warmed_cells_of(cells)),
      budget_(settings_.rounds ? Seconds(0) : settings_.budget.value_or(settings_.default_budget)),
      start_(context.now()) {}

void Sampler::run() {
  Looks looks;
  bool by_calls = false;
  take_rounds([&] { return by_calls = looks.due(rounds_) && should_pair_calls(); });
  if (by_calls) {
    take_call_rounds();
    take_rounds([] { return false; });
  }
  take_rounds_for_shapes();
  for (ScheduledCell& scheduled : cells_) {
    summarise(scheduled);
  }
}

Seconds Sampler::round_duration() const {
  return rounds_ == 0 ? layout_.expected_duration() : in_rounds_ / static_cast<double>(rounds_);
}

std::int64_t Sampler::rounds_needed() const {
  return observations_needed(cells_.size() > 1 ? context_.planned_comparisons : 1);
}

const SampleLog& Sampler::log_of(const ScheduledCell& scheduled) const {
  // When most rounds are throttled, that is how this device runs this work.
  return 2 * throttled_rounds_ > rounds_ ? scheduled.state.every_round
                                         : scheduled.state.unthrottled_rounds;
}

CellResult Sampler::times_of(const ScheduledCell& scheduled) const {
  CellResult times{.backend = scheduled.result.backend,
                   .paired_calls = scheduled.state.paired_calls};
  log_of(scheduled).copy_times(times);
  return times;
}

std::vector<double> Sampler::ratios_of(const ScheduledCell& contender) const {
  return log_ratios(times_of(cells_.front()), times_of(contender), true);
}

Evidence Sampler::evidence_on(const ScheduledCell& contender) const {
  const CellResult baseline = times_of(cells_.front());
  const CellResult cell = times_of(contender);
  return weigh_evidence(baseline, cell, log_ratios(baseline, cell, true),
                        context_.planned_comparisons);
}

void Sampler::take_rounds(const std::function<bool()>& stop) {
  Looks looks;
  while (!cells_.empty() && rounds_ != context_.max_rounds && !stop()) {
    const Seconds left = budget_ - spent();
    const std::int64_t owed = rounds_owed();
    if (owed <= 0 &&
        (left.count() <= 0 || (spent() >= kMinSampling && looks.due(rounds_) && is_resolved()))) {
      break;
    }
    context_.report_progress(
        {.phase = Phase::sample,
         .rounds = rounds_,
         .time_left = std::max(left, static_cast<double>(owed) * round_duration()),
         .notice = rounds_ == 0 ? opening_notice() : ""});
    take_round();
  }
}

void Sampler::take_round() {
  const Seconds start = context_.now();
  const std::vector<Slot> slots = layout_.next(context_.random);
  const std::vector<Sample> samples = runner_.sample(cells_.front().result.workload, slots);
  const auto throttled =
      std::ranges::find_if(samples, [](const Sample& sample) { return !sample.throttled.empty(); });
  if (throttled != samples.end()) {
    throttle_reason_ = throttled->throttled;
    ++throttled_rounds_;
  }
  layout_.observe(slots, samples);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    ScheduledCell& scheduled = *std::ranges::find_if(
        cells_, [&](const ScheduledCell& s) { return s.result.backend == slots[i].backend; });
    scheduled.note_failure(samples.at(i));
    double& slowest =
        slots[i].kept ? scheduled.state.slowest_sample : scheduled.state.slowest_lead_in;
    slowest = std::max(slowest, samples[i].seconds);
    if (scheduled.result.status != Status::ok) {
      layout_.remove(scheduled.result.backend);
    } else if (slots[i].kept) {
      scheduled.state.every_round.add(samples[i], rounds_);
      if (throttled == samples.end()) {
        scheduled.state.unthrottled_rounds.add(samples[i], rounds_);
      }
    }
  }
  ++rounds_;
  in_rounds_ += context_.now() - start;
  drop_ended(cells_, context_);
  const auto unheld = std::ranges::find_if(samples, &Sample::hold_failed);
  if (layout_.holds() && unheld != samples.end()) {
    start_over_unheld(slots.at(unheld - samples.begin()).backend);
  }
}

void Sampler::start_over_unheld(const std::string& culprit) {
  layout_.stop_holding();
  for (ScheduledCell& scheduled : cells_) {
    scheduled.state.every_round = scheduled.state.unthrottled_rounds = SampleLog();
    scheduled.result.warnings.emplace_back(
        fmt::format("timed with launch gaps, like every backend here: the stream could not be held "
                    "for '{}', "
                    "whose call waits for the device, fills its queue or uses another stream",
                    culprit),
        "launch_gaps");
  }
  rounds_ = throttled_rounds_ = 0;
  in_rounds_ = {};
  start_ = context_.now();
}

std::int64_t Sampler::rounds_owed() const {
  if (settings_.rounds) {
    return *settings_.rounds - rounds_;
  }
  if (settings_.budget) {
    return 1 - rounds_;
  }
  const bool by_calls =
      call_rounds_ > 0 && std::ranges::all_of(contenders(), [&](const ScheduledCell& contender) {
        const Evidence evidence = evidence_on(contender);
        return evidence.pairing == Pairing::calls && !evidence.wants_rounds;
      });
  const std::int64_t needed = by_calls ? 1 : rounds_needed();
  return needed - log_of(cells_.front()).added();
}

bool Sampler::is_resolved() const {
  // Most calls are lead-ins. Where one was slow, the samples get their chance to meet such a call.
  constexpr std::int64_t kRoundsToMeetSlowCalls = 64;
  if (rounds_ < kRoundsToMeetSlowCalls && std::ranges::any_of(
                                              cells_,
                                              [](const ScheduledCell& one) {
                                                return one.state.slowest_lead_in >
                                                       2 * one.state.slowest_sample;
                                              })) {
    return false;
  }
  if (cells_.size() > 1) {
    return rounds_ >= kMinWholeRounds &&
           std::ranges::all_of(contenders(), [&](const ScheduledCell& contender) {
             return evidence_on(contender).settled;
           });
  }
  std::vector<double> times = times_of(cells_.front()).samples_s;
  for (double& time : times) {
    time = std::log(std::max(time, 1e-12));
  }
  return estimate(std::move(times), 1).half_width() <= 0.01;
}

std::string Sampler::opening_notice() const {
  const Seconds total = static_cast<double>(rounds_needed()) * round_duration();
  if (settings_.rounds || context_.max_rounds || total <= budget_ || all_may_pair_calls()) {
    return "";
  }
  return fmt::format(
      "a verdict needs {} rounds, which take about {:.3g} s{}", rounds_needed(), total.count(),
      settings_.budget ? fmt::format(": more than the budget of {:g} s", budget_.count()) : "");
}

void Sampler::summarise(ScheduledCell& scheduled) {
  CellResult& cell = scheduled.result;
  log_of(scheduled).summarise(cell);
  cell.paired_calls = std::move(scheduled.state.paired_calls);
  cell.metrics["calls_per_sample"] = {static_cast<double>(layout_.calls())};
  cell.metrics["sampling_time"] = {spent().count(), "s"};
  cell.without_launch_gaps = layout_.holds();
  if (cell.without_launch_gaps) {
    cell.notes["launch_gaps"] = "removed";
  }
  if (throttled_rounds_ > 0) {
    cell.metrics["throttled_rounds"] = {static_cast<double>(throttled_rounds_), "", Better::lower};
    if (&log_of(scheduled) == &scheduled.state.every_round) {
      cell.warnings.emplace_back(
          fmt::format("the device was throttled ({}) in {} of {} rounds, so all were kept",
                      throttle_reason_, throttled_rounds_, rounds_),
          "throttled");
    } else {
      cell.warnings.emplace_back(
          fmt::format("{} of {} rounds were dropped: the device was throttled ({})",
                      throttled_rounds_, rounds_, throttle_reason_),
          "dropped_rounds");
    }
  }
  const bool wanted_calls = settings_.pairing == Pairing::calls || scheduled.state.declined_calls;
  const std::string& why = scheduled.state.unpairable.empty() ? cells_.front().state.unpairable
                                                              : scheduled.state.unpairable;
  if (wanted_calls && &scheduled != &cells_.front() && !why.empty()) {
    cell.warnings.emplace_back("not paired by calls: " + why, "unpaired");
  }
}

}  // namespace torchlap::detail
