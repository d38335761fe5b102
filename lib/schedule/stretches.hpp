#pragma once

#include <span>

#include "schedule/timeline.hpp"

// A stretch is the work between two timed calls. Two backends that differ in their kernel alone do
// the same work there, so its long slices tell how fast the machine was in each one's run.
namespace torchlap::detail {

/// What one run took in like stretches, as in those of a decoder's layers, in seconds.
struct GroupTimes {
  /// The part of the calls before the stretches. Empty for the stretch that starts the run.
  std::string part;
  double calls = 0;
  double stretches = 0;
  /// The slices of the stretches that serve as the clock. None if the stretches are too short for
  /// one, or the baseline runs other operators there.
  std::vector<double> clock;
};

/// Where to read the time in the runs of one backend.
class StretchMarks {
 public:
  /// Finds the groups and their clocks in `survey`, a run of the baseline that marked every step.
  /// Throws Unsupported if it made no call.
  explicit StretchMarks(const Timeline& survey);

  /// The same places in another backend's run, counted from the end of each stretch, since a
  /// kernel's output may need other work just after the call. Throws Unsupported if the calls
  /// differ.
  StretchMarks moved_to(const Timeline& run) const;

  /// Whether the run took the steps that these marks were made for.
  bool fit(const Timeline& run) const { return run.steps == steps_ && run.parts == parts_; }
  const MarkedSteps& marked() const { return marked_; }
  /// In one run.
  std::int64_t calls() const { return std::ssize(stretches_) - 1; }

  /// The times of each group. The run must fit, and have a time for each marked step.
  std::vector<GroupTimes> times_of(const Timeline& run) const;

 private:
  /// Indices of steps. The stretch that starts the run has a call of no length.
  struct Stretch {
    std::int64_t call;
    std::int64_t start;
    std::int64_t end;
    std::size_t group = 0;
  };
  /// Steps of a stretch, counted back from its end.
  struct Slice {
    std::int64_t from;
    std::int64_t to;
  };
  struct Group {
    std::string part;
    std::vector<Slice> clock;
    /// Whether the baseline runs the same operators in those slices.
    bool is_shared = true;
  };

  static std::vector<Stretch> stretches_of(const Timeline& run);
  std::vector<Slice> clock_of(std::size_t group, std::span<const double> seconds) const;
  void list_marks();

  std::vector<std::string> parts_;
  std::vector<RunStep> steps_;
  std::vector<Stretch> stretches_;
  std::vector<Group> groups_;
  MarkedSteps marked_;
};

/// A clock must be at least this share of the time that it is used for. A shorter one would magnify
/// whatever a kernel does to it.
inline constexpr double kMinClockShare = 0.25;

}  // namespace torchlap::detail
