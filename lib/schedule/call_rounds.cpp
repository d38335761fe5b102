#include "schedule/call_rounds.hpp"

#include <algorithm>

#include "results/statistics.hpp"

namespace torchlap::detail {
namespace {

const Timeline& timeline_of(const Sample& sample) {
  if (!sample.timeline) {
    throw Unsupported(sample.reason.empty() ? Prepared().unpairable : sample.reason);
  }
  return *sample.timeline;
}

}  // namespace

CallRounds::CallRounds(CellRunner& runner, std::string workload, std::string baseline,
                       std::string calls_of, std::string target)
    : runner_(runner),
      workload_(std::move(workload)),
      baseline_(std::move(baseline)),
      calls_of_(std::move(calls_of)),
      target_(std::move(target)) {}

Sample CallRounds::run_alone(const std::string& backend, MarkedSteps marked) {
  const Slot slot{.backend = backend, .marked = std::move(marked), .calls_of = calls_of_};
  return runner_.sample(workload_, {&slot, 1}).at(0);
}

CallRounds::Side& CallRounds::side_of(const std::string& backend) {
  if (sides_.empty()) {
    sides_.emplace(baseline_, Side{StretchMarks(timeline_of(run_alone(baseline_, {})))});
  }
  if (!sides_.contains(backend)) {  // most take the very steps of the baseline
    sides_.emplace(backend, Side{sides_.at(baseline_).marks});
  }
  return sides_.at(backend);
}

void CallRounds::add(const std::string& backend, Sample sample) {
  Side& side = side_of(backend);
  if (backend != baseline_ && side.runs.empty() && !side.marks.fit(timeline_of(sample))) {
    side.marks = side.marks.moved_to(timeline_of(sample));
    sample = run_alone(backend, side.marks.marked());
  }
  const Timeline& run = timeline_of(sample);
  if (!side.marks.fit(run) || run.seconds.size() != side.marks.marked().size()) {
    throw Unsupported("the pipeline does not run the same operators and calls in every run");
  }
  side.runs.push_back(side.marks.times_of(run));
}

std::map<std::string, std::string> CallRounds::take(std::vector<Slot> slots) {
  for (Slot& slot : slots) {
    if (slot.short_calls) {
      throw Unsupported("runs this short are timed without launch gaps, and timed calls have them");
    }
    if (slot.kept) {
      slot = {.backend = slot.backend,
              .marked = side_of(slot.backend).marks.marked(),
              .calls_of = calls_of_};
    }
  }
  std::vector<Sample> samples = runner_.sample(workload_, slots);
  std::map<std::string, std::string> declined;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    try {
      if (slots[i].marked) {
        add(slots[i].backend, std::move(samples.at(i)));
      }
    } catch (const Unsupported& reason) {
      if (slots[i].backend == baseline_) {
        throw;
      }
      declined[slots[i].backend] = reason.what();
    }
  }
  return declined;
}

PairedCalls CallRounds::paired_calls(const std::string& backend) const {
  const Side& baseline = sides_.at(baseline_);
  PairedCalls paired = pair_runs(baseline.runs, sides_.at(backend).runs);
  paired.target = target_;
  if (!target_.empty()) {
    std::ranges::find(paired.parts, kAfterAttention, &PartRounds::part)->part = "after the calls";
  }
  paired.baseline = baseline_;
  std::vector<double> seconds(baseline.runs.size());
  std::ranges::transform(baseline.runs, seconds.begin(), seconds_of);
  paired.baseline_s = median(std::move(seconds));
  paired.calls = baseline.marks.calls();
  return paired;
}

double CallRounds::share_of_calls(double sample_s) const {
  std::vector<double> shares;
  for (const RunTimes& run : sides_.at(baseline_).runs) {
    double in_calls = 0;
    for (const GroupTimes& group : run) {
      in_calls += group.calls;
    }
    // Watching lengthens the work between the calls, and too low a share would understate the gain
    // that a kernel can give.
    const double whole = std::min(seconds_of(run), std::max({sample_s, in_calls, 1e-12}));
    shares.push_back(100 * in_calls / whole);
  }
  return median(std::move(shares));
}

}  // namespace torchlap::detail
