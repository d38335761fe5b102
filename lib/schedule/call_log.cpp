#include "schedule/call_log.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "results/statistics.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// Enough for a piece's median to leave disturbances out.
constexpr std::size_t kMaxPieceTimes = 15;
/// Of one kind in one crossover. Under the hook every call has a plan, so neighbours are averaged.
constexpr std::size_t kMaxPlanObservations = 32;

std::int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

std::vector<double> baseline_segments(const Timeline& first, const Timeline& second) {
  std::vector<double> segments(first.calls.size());
  for (std::size_t i = 0; i < segments.size(); ++i) {
    const TimedCall& call = (first.calls[i].by_baseline ? first : second).calls[i];
    segments[i] = std::max(call.inside_s + call.after_s, 1e-12);
  }
  return segments;
}

void scale_times(Timeline& run, double factor) {
  run.before_s *= factor;
  for (TimedCall& call : run.calls) {
    call.inside_s *= factor;
    call.after_s *= factor;
  }
  for (TimedPlan& plan : run.plans) {
    plan.seconds *= factor;
  }
}

/// What the two kernels took to make one plan, in both runs of a crossover.
struct PlanTimes {
  std::int64_t kind = 0;
  std::vector<double> baseline;
  std::vector<double> other;
};

std::map<std::int64_t, PlanTimes> plan_times(const Timeline& first, const Timeline& second) {
  std::map<std::int64_t, PlanTimes> plans;
  for (const Timeline* run : {&first, &second}) {
    for (const TimedPlan& plan : run->plans) {
      PlanTimes& times = plans[plan.number];
      times.kind = plan.kind;
      (plan.by_baseline ? times.baseline : times.other).push_back(plan.seconds);
    }
  }
  return plans;
}

bool makes_same_calls(const Timeline& a, const Timeline& b) {
  const auto plan_count = [](const Timeline& run) {
    return run.plans.empty() ? 0 : std::ranges::max(run.plans, {}, &TimedPlan::number).number + 1;
  };
  return a.parts == b.parts && plan_count(a) == plan_count(b) &&
         std::ranges::equal(a.calls, b.calls, {}, &TimedCall::kind, &TimedCall::kind);
}

/// Two blocks of calls, in both runs of a crossover.
class Group {
 public:
  void add(const TimedCall& in_first, const TimedCall& in_second) {
    const double sign = in_first.by_baseline ? 1 : -1;
    inside_ += sign * (in_second.inside_s - in_first.inside_s);
    first_.add(in_first);
    second_.add(in_second);
    ++calls_;
  }
  std::int64_t calls() const { return calls_; }

  /// A call's own cost falls out between the runs, and each run's speed between the blocks.
  void observe_into(CallStratum& stratum) const {
    double after = first_.extra + second_.extra;
    if (calls_ > 1 && first_.total > 0 && second_.total > 0) {
      // Where the blocks are unlike, that takes both runs at one speed.
      after = (first_.extra / first_.total + second_.extra / second_.total) *
              std::midpoint(first_.total, second_.total);
    }
    stratum.inside_ns.push_back(nanoseconds(inside_ / static_cast<double>(calls_)));
    stratum.after_ns.push_back(nanoseconds(after / static_cast<double>(calls_)));
  }

 private:
  /// The time after the calls, in one run.
  struct After {
    void add(const TimedCall& call) {
      total += call.after_s;
      extra += call.by_baseline ? -call.after_s : call.after_s;
    }
    double total = 0;
    double extra = 0;
  };

  std::int64_t calls_ = 0;
  double inside_ = 0;
  After first_;
  After second_;
};

void add_call_observations(std::vector<CallStratum>& strata, const Mix& mix, const Timeline& first,
                           const Timeline& second) {
  std::vector<Group> groups(first.parts.size());
  std::vector<std::int64_t> left(first.parts.size());
  for (const TimedCall& call : first.calls) {
    ++left[call.kind];
  }
  for (std::size_t kind = 0; kind < left.size(); ++kind) {
    strata[kind].part = first.parts[kind];
    strata[kind].count = left[kind];
  }
  for (std::size_t i = 0; i < first.calls.size(); ++i) {
    const std::int64_t kind = first.calls[i].kind;
    const std::int64_t size = 2 * mix.block(kind);
    groups[kind].add(first.calls[i], second.calls[i]);
    --left[kind];
    // The last group takes the calls that would not fill another.
    if (left[kind] == 0 || (groups[kind].calls() == size && left[kind] >= size)) {
      std::exchange(groups[kind], {}).observe_into(strata[kind]);
    }
  }
}

void add_plan_observations(std::span<CallStratum> strata,
                           const std::map<std::int64_t, PlanTimes>& plans) {
  std::vector<std::vector<double>> differences(strata.size());
  for (CallStratum& stratum : strata) {
    stratum.part = "planning";
    stratum.count = 0;
  }
  for (const auto& [number, times] : plans) {
    ++strata[times.kind].count;
    for (std::size_t i = 0; i < std::min(times.baseline.size(), times.other.size()); ++i) {
      differences[times.kind].push_back(times.other[i] - times.baseline[i]);
    }
  }
  for (std::size_t kind = 0; kind < strata.size(); ++kind) {
    const std::span<const double> all = differences[kind];
    const std::size_t size = 1 + all.size() / kMaxPlanObservations;
    for (std::size_t i = 0; i + size <= all.size(); i += size) {
      strata[kind].inside_ns.push_back(nanoseconds(mean(all.subspan(i, size))));
    }
  }
}

}  // namespace

void CallLog::add(const std::string& backend, const Mix& mix, Timeline first, Timeline second) {
  const bool crossed = std::ranges::equal(first.calls, second.calls, std::not_equal_to(),
                                          &TimedCall::by_baseline, &TimedCall::by_baseline);
  if (first.calls.empty() || !crossed || !makes_same_calls(first, second) ||
      (model_ && !makes_same_calls(first, *model_))) {
    throw Unsupported("the pipeline does not make the same attention calls in every run");
  }
  std::vector<double> speeds = baseline_segments(first, second);
  if (!model_) {
    model_ = first;
    model_segments_ = speeds;
  }
  // A machine's speed can change by half between crossovers. Each is brought to that of the first.
  std::ranges::transform(model_segments_, speeds, speeds.begin(), std::divides());
  const double speed = median(std::move(speeds));
  scale_times(first, speed);
  scale_times(second, speed);

  // The calls of each kind, and then the plans of each.
  PairedCalls& paired = backends_[backend];
  const std::size_t kinds = first.parts.size();
  paired.baseline = mix.baseline;
  ++paired.crossovers;
  paired.strata.resize(2 * kinds);
  add_call_observations(paired.strata, mix, first, second);
  add_plan_observations(std::span(paired.strata).last(kinds), plan_times(first, second));
  run_differences_.push_back(
      std::abs(std::log(std::max(first.wall_s, 1e-12) / std::max(second.wall_s, 1e-12))));
  if (pieces_.empty() || pieces_.front().seconds.size() < kMaxPieceTimes) {
    add_baseline_pieces(first, second);
    sum_baseline_pieces();
  }
}

void CallLog::add_baseline_pieces(const Timeline& first, const Timeline& second) {
  std::size_t next = 0;
  const auto add_piece = [&](bool in_attention, double seconds) {
    if (next == pieces_.size()) {
      pieces_.push_back({in_attention});
    }
    pieces_[next++].seconds.push_back(seconds);
  };
  add_piece(false, std::min(first.before_s, second.before_s));
  for (std::size_t i = 0; i < first.calls.size(); ++i) {
    const TimedCall& call = (first.calls[i].by_baseline ? first : second).calls[i];
    add_piece(true, call.inside_s);
    add_piece(false, call.after_s);
  }
  for (const auto& [number, times] : plan_times(first, second)) {
    add_piece(true, times.baseline.empty() ? 0 : std::ranges::min(times.baseline));
  }
}

void CallLog::sum_baseline_pieces() {
  baseline_s_ = attention_s_ = 0;
  std::vector<double> slowness;
  for (Piece& piece : pieces_) {
    // The lower median, since a disturbance only adds.
    std::ranges::sort(piece.seconds);
    const double seconds = piece.seconds[(piece.seconds.size() - 1) / 2];
    baseline_s_ += seconds;
    attention_s_ += piece.in_attention ? seconds : 0;
    for (const double observed : piece.seconds) {
      slowness.push_back(seconds > 0 ? observed / seconds : 1);
    }
  }
  // The differences are trimmed means of calls in slow spells too, so their divisor must be one.
  std::ranges::sort(slowness);
  const double typical = trimmed_mean(slowness, 0.2, 1).centre;
  baseline_s_ *= typical;
  attention_s_ *= typical;
}

std::optional<PairedCalls> CallLog::paired_calls(const std::string& backend) const {
  const auto found = backends_.find(backend);
  if (found == backends_.end()) {
    return std::nullopt;
  }
  PairedCalls paired = found->second;
  std::erase_if(paired.strata, [](const CallStratum& s) { return s.inside_ns.empty(); });
  paired.baseline_s = std::max(baseline_s_, 1e-12);
  paired.run_noise = median(run_differences_);
  return paired;
}

std::optional<double> CallLog::attention_share() const {
  return baseline_s_ > 0 ? std::optional(100 * attention_s_ / baseline_s_) : std::nullopt;
}

}  // namespace torchlap::detail
