// The part of Sampler that decides on rounds which time the calls, and takes them.
#include <algorithm>

#include "results/analysis.hpp"
#include "results/call_analysis.hpp"
#include "schedule/sampler.hpp"

namespace torchlap::detail {
namespace {

/// A comparison by calls that has no verdict may take this many default budgets.
constexpr double kBudgetsForVerdict = 3;
/// The two rounds that an interval needs, and the run that shows where to read the time in them.
constexpr double kRoundsForCallInterval = 2.5;

}  // namespace

bool Sampler::may_pair_calls(const ScheduledCell& contender) const {
  // Each cell was judged against the first baseline, which may have failed since.
  return settings_.pairing != Pairing::runs && contender.state.unpairable.empty() &&
         cells_.front().state.unpairable.empty();
}

bool Sampler::all_may_pair_calls() const {
  return std::ranges::all_of(contenders(), [&](const auto& one) { return may_pair_calls(one); });
}

bool Sampler::should_pair_calls() const {
  return std::ranges::any_of(contenders(), [&](const ScheduledCell& contender) {
    if (!may_pair_calls(contender)) {
      return false;
    }
    if (settings_.pairing == Pairing::calls || settings_.rounds) {
      return settings_.pairing == Pairing::calls;
    }
    const double rounds_in_budget = budget_ / round_duration();
    if (rounds_in_budget < static_cast<double>(rounds_needed())) {
      return true;
    }
    // A backend that only rounds can judge gets those of a verdict first.
    if (rounds_ < rounds_needed() && !all_may_pair_calls()) {
      return false;
    }
    // A third of the budget shows how noisy the rounds are, and leaves time for the calls.
    if (3 * spent() < budget_ || evidence_on(contender).verdict() != Verdict::unresolved) {
      return false;
    }
    return observations_to_resolve(ratios_of(contender), context_.planned_comparisons) >
               rounds_in_budget ||
           (3 * spent() >= 2 * budget_ && rounds_ >= rounds_needed());
  });
}

Seconds Sampler::calls_deadline() const {
  const Seconds left = budget_ - spent();
  if (!all_may_pair_calls()) {
    return budget_ - left / 2;
  }
  const auto rounds = static_cast<double>(std::max<std::int64_t>(kMinWholeRounds - rounds_, 0));
  return budget_ - std::min(left / 2, rounds * round_duration());
}

bool Sampler::wants_first_call_round(const ScheduledCell& contender, Seconds deadline) const {
  if (!may_pair_calls(contender) || settings_.pairing == Pairing::calls) {
    return may_pair_calls(contender);
  }
  return (!settings_.budget || spent() + kRoundsForCallInterval * round_duration() <= deadline) &&
         evidence_on(contender).verdict() == Verdict::unresolved;
}

bool Sampler::wants_next_call_round(const ScheduledCell& contender, Seconds deadline) const {
  if (settings_.rounds) {
    return call_rounds_ < *settings_.rounds;
  }
  if (settings_.budget && spent() >= deadline) {
    return false;
  }
  if (call_rounds_ < kMinCallRounds) {
    return true;
  }
  const Evidence evidence = evidence_on(contender);
  const bool unresolved = evidence.verdict() == Verdict::unresolved;
  return !evidence.settled && !evidence.wants_rounds &&
         spent() < (unresolved ? kBudgetsForVerdict * budget_ : deadline);
}

void Sampler::take_round_of(const std::string& timed_calls, CallRounds& calls,
                            std::vector<ScheduledCell*>& wanted) {
  std::map<std::string, ScheduledCell*> own;
  for (ScheduledCell* contender : wanted) {
    if (contender->state.timed_calls == timed_calls) {
      own[contender->result.backend] = contender;
    }
  }
  if (own.empty()) {
    return;
  }
  std::vector<Slot> slots = layout_.next(context_.random);
  std::erase_if(slots, [&](const Slot& slot) {
    return slot.backend != cells_.front().result.backend && !own.contains(slot.backend);
  });
  std::map<std::string, std::string> declined;
  try {
    declined = calls.take(std::move(slots));
  } catch (const Unsupported& reason) {
    for (const auto& [backend, contender] : own) {
      declined[backend] = reason.what();
    }
  }
  for (const auto& [backend, why] : declined) {
    CellState& state = own.at(backend)->state;
    state.unpairable = why;
    state.declined_calls = true;
    state.paired_calls.reset();
    std::erase(wanted, own.at(backend));
  }
}

void Sampler::take_call_round(std::map<std::string, CallRounds>& calls,
                              std::vector<ScheduledCell*>& wanted) {
  const CellResult& baseline = cells_.front().result;
  for (const ScheduledCell* one : wanted) {
    calls.try_emplace(one->state.timed_calls, runner_, baseline.workload, baseline.backend,
                      one->result.backend, one->state.timed_calls);
  }
  for (auto& [timed_calls, rounds] : calls) {
    take_round_of(timed_calls, rounds, wanted);
  }
  ++call_rounds_;
}

void Sampler::note_shares(const std::map<std::string, CallRounds>& calls) {
  for (ScheduledCell& contender : contenders()) {
    const auto rounds = calls.find(contender.state.timed_calls);
    std::optional<PairedCalls>& paired = contender.state.paired_calls;
    if (!paired || rounds == calls.end()) {
      continue;
    }
    const double share = rounds->second.share_of_calls(median(times_of(cells_.front()).samples_s));
    if (paired->target.empty()) {
      cells_.front().result.metrics["attention_share"] = {share, "%"};
    } else {
      contender.result.metrics["swap_share"] = {share, "%"};
    }
  }
}

void Sampler::take_rounds_for_shapes() {
  std::vector<ScheduledCell*> wanted;
  for (ScheduledCell& contender : contenders()) {
    if (may_pair_calls(contender) && !contender.state.timed_calls.empty() &&
        !contender.state.paired_calls && !layout_.holds()) {
      wanted.push_back(&contender);
    }
  }
  const Seconds needed = (kMinCallRounds + 1.0) * round_duration();
  if (settings_.rounds || (settings_.budget && spent() + needed > 1.1 * budget_)) {
    return;
  }
  std::map<std::string, CallRounds> calls;
  for (std::int64_t round = 0; round < kMinCallRounds && !wanted.empty(); ++round) {
    context_.report_progress({.phase = Phase::sample, .rounds = rounds_});
    take_call_round(calls, wanted);
  }
  for (ScheduledCell* contender : wanted) {
    contender->state.paired_calls =
        calls.at(contender->state.timed_calls).paired_calls(contender->result.backend);
  }
  note_shares(calls);
}

void Sampler::take_call_rounds() {
  std::map<std::string, CallRounds> calls;
  const Seconds deadline = calls_deadline();
  std::vector<ScheduledCell*> wanted;
  for (ScheduledCell& contender : contenders()) {
    if (wants_first_call_round(contender, deadline)) {
      wanted.push_back(&contender);
    }
  }
  std::int64_t next_look = settings_.rounds.value_or(kMinCallRounds);
  for (Seconds time_to_look = deadline; !wanted.empty();) {
    const std::int64_t owed = settings_.rounds.value_or(settings_.budget ? 0 : kMinCallRounds);
    context_.report_progress(
        {.phase = Phase::sample,
         .rounds = rounds_,
         .time_left = std::max({time_to_look - spent(), Seconds(0),
                                static_cast<double>(owed - call_rounds_) * round_duration()})});
    take_call_round(calls, wanted);
    const bool time_is_up = !settings_.rounds && spent() >= time_to_look;
    if (time_is_up || call_rounds_ >= next_look) {
      next_look = call_rounds_ < next_look ? next_look : next_call_look(next_look);
      if (time_is_up && !settings_.budget) {
        time_to_look = kBudgetsForVerdict * budget_;
      }
      std::erase_if(wanted, [&](ScheduledCell* contender) {
        contender->state.paired_calls =
            calls.at(contender->state.timed_calls).paired_calls(contender->result.backend);
        return !wants_next_call_round(*contender, deadline);
      });
    }
  }
  note_shares(calls);
}

}  // namespace torchlap::detail
