#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <string>
#include <vector>

#include "torchlap/export.hpp"

namespace torchlap {

struct SelfTestOptions {
  c10::Device device = c10::kCPU;
  /// Studies of a backend against itself, from which false alarms are counted.
  std::int64_t trials = 20;
};

struct SelfTestCheck {
  std::string name{};
  std::string expected{};
  std::string measured{};
  bool passed = false;
};

/// Whether timings on this machine can be trusted: work of known duration against each timer, the
/// harness's overhead, false alarms and, on a GPU, each trap of asynchronous timing.
TORCHLAP_API std::vector<SelfTestCheck> self_test(const SelfTestOptions& options = {});

}  // namespace torchlap
