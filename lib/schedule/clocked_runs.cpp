#include "schedule/clocked_runs.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

/// A coarse clock's zero reading must not become an infinite ratio.
double time_ratio(double seconds, double other) {
  return std::max(seconds, 1e-12) / std::max(other, 1e-12);
}

/// The slices by which one group of stretches tells the speed of the machine.
class GroupClock {
 public:
  /// Leaves out each slice that stands out from the middle ones round after round, at an error rate
  /// that so many `tests` share. It holds a cost or a saving, which must not be divided out.
  GroupClock(std::span<const RunTimes> baseline, std::span<const RunTimes> backend,
             std::size_t group, double tests)
      : baseline_(baseline), backend_(backend), group_(group) {
    const std::size_t count = backend.front()[group].clock.size();
    std::vector<std::vector<double>> changes;
    for (std::size_t slice = 0; slice < count; ++slice) {
      slices_.push_back(slice);
      changes.push_back(changes_in({slice}));
    }
    if (count < 2) {
      return;
    }
    std::ranges::sort(slices_, {}, [&](std::size_t slice) { return mean(changes[slice]); });
    std::vector<double> middle(backend.size());
    std::ranges::transform(changes[slices_[(count - 1) / 2]], changes[slices_[count / 2]],
                           middle.begin(), [](double a, double b) { return std::midpoint(a, b); });
    std::erase_if(slices_, [&](std::size_t slice) {
      constexpr double kRounding = 1e-6;
      std::ranges::transform(changes[slice], middle, changes[slice].begin(), std::minus());
      const Estimate apart = mean_with_bounds(changes[slice], tests);
      return apart.low > kRounding || apart.high < -kRounding;
    });
  }

  bool empty() const { return slices_.empty(); }
  double seconds_in(const RunTimes& run) const { return sum(run, slices_); }

  /// The mean over the rounds of ln(the backend's time / the baseline's).
  double change() const { return mean(changes_in(slices_)); }

  /// How far the clock moves, at most, when one more slice is left out. A cost that the rounds are
  /// too few to prove shows here. A group of one slice would then go by `change_of_run`.
  double doubt(double change_of_run) const {
    if (backend_.front()[group_].clock.size() == 1) {
      return std::abs(change_of_run - change());
    }
    double most = 0;
    for (std::size_t i = 0; slices_.size() > 1 && i < slices_.size(); ++i) {
      std::vector<std::size_t> others = slices_;
      others.erase(others.begin() + static_cast<std::ptrdiff_t>(i));
      most = std::max(most, std::abs(mean(changes_in(others)) - change()));
    }
    return most;
  }

 private:
  double sum(const RunTimes& run, const std::vector<std::size_t>& slices) const {
    double seconds = 0;
    for (const std::size_t slice : slices) {
      seconds += run[group_].clock[slice];
    }
    return seconds;
  }

  /// ln(the backend's time / the baseline's), for each round.
  std::vector<double> changes_in(const std::vector<std::size_t>& slices) const {
    std::vector<double> changes(backend_.size());
    for (std::size_t round = 0; round < changes.size(); ++round) {
      changes[round] =
          std::log(time_ratio(sum(backend_[round], slices), sum(baseline_[round], slices)));
    }
    return changes;
  }

  std::span<const RunTimes> baseline_;
  std::span<const RunTimes> backend_;
  std::size_t group_;
  std::vector<std::size_t> slices_;
};

/// A clock for each group, or none if too little of the run can serve as a clock.
std::vector<GroupClock> clocks_of(std::span<const RunTimes> baseline,
                                  std::span<const RunTimes> backend) {
  double tests = 0;
  for (const GroupTimes& group : backend.front()) {
    tests += std::max(static_cast<double>(group.clock.size()) - 1, 0.0);
  }
  std::vector<GroupClock> clocks;
  double checked = 0;
  for (std::size_t group = 0; group < backend.front().size(); ++group) {
    const GroupClock& clock = clocks.emplace_back(baseline, backend, group, tests);
    // Only where there are several slices could one have shown a cost in another.
    const std::vector<double>& slices = baseline.front()[group].clock;
    if (!clock.empty() && slices.size() > 1) {
      checked += std::accumulate(slices.begin(), slices.end(), 0.0);
    }
  }
  return checked >= kMinClockShare * seconds_of(baseline.front()) ? clocks
                                                                  : std::vector<GroupClock>();
}

/// What brings a group of the backend's run to the speed of the baseline's. A group with no clock
/// of its own goes by all the others.
std::vector<double> scales_of(const std::vector<GroupClock>& clocks, const RunTimes& baseline,
                              const RunTimes& backend) {
  double in_baseline = 0;
  double in_backend = 0;
  for (const GroupClock& clock : clocks) {
    in_baseline += clock.seconds_in(baseline);
    in_backend += clock.seconds_in(backend);
  }
  std::vector<double> scales(baseline.size(), time_ratio(in_baseline, in_backend));
  for (std::size_t group = 0; group < clocks.size(); ++group) {
    if (!clocks[group].empty()) {
      scales[group] =
          time_ratio(clocks[group].seconds_in(baseline), clocks[group].seconds_in(backend));
    }
  }
  return scales;
}

/// The groups' doubts, as a share of the run. They add as independent errors do.
double doubt_of(const std::vector<GroupClock>& clocks, const RunTimes& run) {
  double weighted_change = 0;
  double weight = 0;
  for (std::size_t group = 0; group < clocks.size(); ++group) {
    const double seconds = run[group].clock.size() > 1 ? clocks[group].seconds_in(run) : 0;
    weighted_change += seconds * clocks[group].change();
    weight += seconds;
  }
  double doubt = 0;
  for (std::size_t group = 0; weight > 0 && group < clocks.size(); ++group) {
    const double share = (run[group].calls + run[group].stretches) / seconds_of(run);
    doubt = std::hypot(doubt, share * clocks[group].doubt(weighted_change / weight));
  }
  return doubt;
}

void add_extra(PairedCalls& paired, const std::string& name, std::size_t round, double extra) {
  auto part = std::ranges::find(paired.parts, name, &PartRounds::part);
  if (part == paired.parts.end()) {
    part = paired.parts.insert(part, {name, std::vector<double>(paired.run_ratios.size())});
  }
  part->extra[round] += extra;
}

}  // namespace

double seconds_of(const RunTimes& run) {
  double seconds = 0;
  for (const GroupTimes& group : run) {
    seconds += group.calls + group.stretches;
  }
  return std::max(seconds, 1e-12);
}

PairedCalls pair_runs(std::span<const RunTimes> baseline, std::span<const RunTimes> backend) {
  const std::vector<GroupClock> clocks = clocks_of(baseline, backend);
  PairedCalls paired{.run_ratios = std::vector<double>(backend.size())};
  paired.clock_doubt = doubt_of(clocks, baseline.front());
  for (std::size_t round = 0; round < backend.size(); ++round) {
    const RunTimes& ours = backend[round];
    const RunTimes& theirs = baseline[round];
    const double whole = seconds_of(theirs);
    paired.run_ratios[round] = seconds_of(ours) / whole;
    const std::vector<double> scales = scales_of(clocks, theirs, ours);
    double after = 0;
    for (std::size_t group = 0; group < ours.size(); ++group) {
      if (!ours[group].part.empty()) {
        add_extra(paired, ours[group].part, round,
                  (scales[group] * ours[group].calls - theirs[group].calls) / whole);
      }
      after += (scales[group] * ours[group].stretches - theirs[group].stretches) / whole;
    }
    add_extra(paired, kAfterAttention, round, after);
  }
  return paired;
}

}  // namespace torchlap::detail
