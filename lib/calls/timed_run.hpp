#pragma once

#include <ATen/record_function.h>
#include <c10/core/Stream.h>

#include <functional>
#include <optional>

#include <set>
#include <string>
#include "schedule/timeline.hpp"

namespace torchlap::detail {

/// The kinds of call that a run times.
using TimedKinds = std::set<std::string, std::less<>>;
/// With this kind, each region of compiled code is a call.
inline constexpr const char* kCompiledKind = "compiled blocks";

/// Calls `run`, lists this thread's outermost operators and TimedCalls of these kinds, and reads
/// the time at the `marked` steps. With none given it reads the time at every step, up to a limit.
/// It waits for the device only before and after the run. Throws Unsupported if a call was made on
/// another stream.
Timeline time_run(c10::Stream stream, const TimedKinds& kinds, const MarkedSteps& marked,
                  const std::function<void()>& run);

class StepRecorder;

/// Its lifetime is one call in the timeline of this thread's `time_run`. It does nothing outside
/// such a run, or inside another TimedCall.
class TimedCall {
 public:
  /// Whether a call of this kind would be timed now.
  static bool is_wanted(std::string_view kind);

  /// `part` names the part of the run that the call belongs to.
  TimedCall(std::string_view kind, std::string_view part);
  TimedCall(const TimedCall&) = delete;
  TimedCall& operator=(const TimedCall&) = delete;
  ~TimedCall();

 private:
  StepRecorder* recorder_;
  std::optional<at::RecordFunctionGuard> unobserved_;
};

}  // namespace torchlap::detail
