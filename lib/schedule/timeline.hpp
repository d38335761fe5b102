#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace torchlap::detail {

/// A start or an end of something in a run. A positive step starts an outermost operator, and is a
/// digest of its name.
using RunStep = std::int32_t;

inline constexpr RunStep kOperatorEnd = 0;
/// The end of a timed call. A run's first and last steps are this too, as if calls lay round it.
inline constexpr RunStep kCallEnd = -1;
/// The start of a timed call of `Timeline::parts[0]`. Those of the other parts count down from it.
inline constexpr RunStep kCallStart = -2;

/// The steps at which the time is read, as rising indices into `Timeline::steps`.
using MarkedSteps = std::vector<std::int64_t>;

/// What one run did, and when.
struct Timeline {
  /// The parts of the run that calls belong to, such as "decode".
  std::vector<std::string> parts;
  std::vector<RunStep> steps;
  /// For each marked step that the run reached, the seconds since the first. They leave out spells
  /// in which other processes had the CPU.
  std::vector<double> seconds;
};

}  // namespace torchlap::detail
