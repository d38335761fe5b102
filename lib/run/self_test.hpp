#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <string>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap {

/// What `self_test` tests, and for how long.
struct SelfTestOptions {
  /// The device whose timers are tested.
  c10::Device device = c10::kCPU;
  /// Studies of a backend against itself, from which false alarms are counted. Each has a budget of
  /// 0.5 s, and one in 20 may give an alarm.
  std::int64_t trials = 20;
};

/// One finding of `self_test`, in words for a table.
struct SelfTestCheck {
  /// What was tested, as in "host timer: floor".
  std::string name{};
  /// What would pass, with its unit and slack.
  std::string expected{};
  /// What was seen, or why nothing could be timed.
  std::string measured{};
  /// Whether `measured` meets `expected`.
  bool passed = false;
};

/// Whether timings on this machine can be trusted: work of known duration against each timer, the
/// harness's overhead, false alarms and, on a GPU, each trap of asynchronous timing. Throws
/// InputError for a device that is not here.
TORCHLAP_API std::vector<SelfTestCheck> self_test(const SelfTestOptions& options = {});

}  // namespace torchlap
