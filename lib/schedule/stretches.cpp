#include "schedule/stretches.hpp"

#include <algorithm>
#include <map>

#include "results/statistics.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// A stretch is cut into slices of at least this share of its time, and the short work between
/// them.
constexpr double kSliceShare = 1.0 / 8;
/// A slice that starts within this share of its stretch is the first to meet the kernel's output
/// and what it left in the caches, and so is no clock.
constexpr double kNearShare = 1.0 / 16;

}  // namespace

std::vector<StretchMarks::Stretch> StretchMarks::stretches_of(const Timeline& run) {
  std::vector<Stretch> stretches{{0, 0, 0}};
  const std::int64_t last = std::ssize(run.steps) - 1;
  for (std::int64_t step = 1; step + 1 < last; ++step) {
    if (run.steps[step] <= kCallStart) {  // nothing is observed inside a call
      stretches.back().end = step;
      stretches.push_back({step, step + 1, 0});
      ++step;
    }
  }
  stretches.back().end = last;
  return stretches;
}

StretchMarks::StretchMarks(const Timeline& survey)
    : parts_(survey.parts), steps_(survey.steps), stretches_(stretches_of(survey)) {
  if (calls() == 0) {
    throw Unsupported("the baseline makes no call that can be timed");
  }
  std::map<std::vector<RunStep>, std::size_t> groups;
  for (Stretch& stretch : stretches_) {
    const auto [entry, is_new] = groups.try_emplace(
        {steps_.begin() + stretch.call, steps_.begin() + stretch.end}, groups_.size());
    stretch.group = entry->second;
    if (is_new) {
      groups_.push_back({stretch.call == 0 ? "" : parts_.at(kCallStart - steps_[stretch.call])});
    }
  }
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    groups_[group].clock = clock_of(group, survey.seconds);
  }
  list_marks();
}

std::vector<StretchMarks::Slice> StretchMarks::clock_of(std::size_t group,
                                                        std::span<const double> seconds) const {
  std::vector<Stretch> timed;
  std::ranges::copy_if(stretches_, std::back_inserter(timed), [&](const Stretch& stretch) {
    return stretch.group == group && stretch.end < std::ssize(seconds);
  });
  if (timed.empty()) {
    return {};
  }
  const auto typical = [&](const auto& seconds_in) {
    std::vector<double> times(timed.size());
    std::ranges::transform(timed, times.begin(), seconds_in);
    return median(std::move(times));
  };
  const std::int64_t length = timed.front().end - timed.front().start;
  std::vector<double> reached{0};
  for (std::int64_t step = 0; step < length; ++step) {
    reached.push_back(reached.back() + typical([&](const Stretch& stretch) {
                        return seconds[stretch.start + step + 1] - seconds[stretch.start + step];
                      }));
  }

  std::vector<Slice> clock;
  double in_clock = 0;
  const double least = kSliceShare * reached.back();
  for (std::int64_t from = 0, to = 1; to <= length; ++to) {
    if (reached[to] - reached[to - 1] >= least) {
      from = to - 1;  // a long operator is a slice of its own, without the short work before it
    }
    if (reached[to] - reached[from] >= least) {
      if (reached[from] > kNearShare * reached.back()) {
        clock.push_back({length - from, length - to});
        in_clock += reached[to] - reached[from];
      }
      from = to;
    }
  }
  const double call = typical(
      [&](const Stretch& stretch) { return seconds[stretch.start] - seconds[stretch.call]; });
  return in_clock >= kMinClockShare * (call + reached.back()) ? clock : std::vector<Slice>();
}

void StretchMarks::list_marks() {
  marked_.clear();
  for (const Stretch& stretch : stretches_) {
    marked_.push_back(stretch.start);
    for (const Slice& slice : groups_[stretch.group].clock) {
      // Also where the slices are not shared, so that the marks cost both sides the same.
      marked_.push_back(std::max(stretch.end - slice.from, stretch.start));
      marked_.push_back(std::max(stretch.end - slice.to, stretch.start));
    }
    marked_.push_back(stretch.end);
  }
  marked_.erase(std::ranges::unique(marked_).begin(), marked_.end());
}

StretchMarks StretchMarks::moved_to(const Timeline& run) const {
  StretchMarks moved = *this;
  moved.parts_ = run.parts;
  moved.steps_ = run.steps;
  moved.stretches_ = stretches_of(run);
  const auto call_in = [](const std::vector<RunStep>& steps) {
    return [&steps](const Stretch& stretch) { return steps.at(stretch.call); };
  };
  if (run.parts != parts_ || moved.calls() != calls() ||
      !std::ranges::equal(stretches_, moved.stretches_, {}, call_in(steps_), call_in(run.steps))) {
    throw Unsupported("the pipeline makes other calls than for the baseline");
  }
  for (std::size_t i = 0; i < stretches_.size(); ++i) {
    const Stretch& own = stretches_[i];
    Stretch& other = moved.stretches_[i];
    other.group = own.group;
    const std::vector<Slice>& clock = groups_[own.group].clock;
    const std::int64_t shared = clock.empty() ? 0 : clock.front().from;
    if (other.end - other.start < shared ||
        !std::equal(steps_.begin() + own.end - shared, steps_.begin() + own.end + 1,
                    run.steps.begin() + other.end - shared)) {
      moved.groups_[own.group].is_shared = false;
    }
  }
  moved.list_marks();
  return moved;
}

std::vector<GroupTimes> StretchMarks::times_of(const Timeline& run) const {
  const auto at = [&](std::int64_t step) {
    return run.seconds.at(std::ranges::lower_bound(marked_, step) - marked_.begin());
  };
  std::vector<GroupTimes> times;
  times.reserve(groups_.size());
  for (const Group& group : groups_) {
    times.push_back({.part = group.part,
                     .clock = std::vector<double>(group.is_shared ? group.clock.size() : 0)});
  }
  for (const Stretch& stretch : stretches_) {
    GroupTimes& sums = times[stretch.group];
    sums.calls += at(stretch.start) - at(stretch.call);
    sums.stretches += at(stretch.end) - at(stretch.start);
    for (std::size_t i = 0; i < sums.clock.size(); ++i) {
      const Slice& slice = groups_[stretch.group].clock[i];
      sums.clock[i] += at(stretch.end - slice.to) - at(stretch.end - slice.from);
    }
  }
  return times;
}

}  // namespace torchlap::detail
