#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "schedule/runner.hpp"

namespace torchlap::gbench {

/// Sums over a benchmark's calls. Google Benchmark shows the mean time, and a rate or a stage
/// beside it must be a mean too, or the row contradicts itself.
class CallTotals {
 public:
  void add(const torchlap::detail::Sample& sample, std::int64_t calls);

  std::int64_t calls() const { return calls_; }
  /// 0 before the first call.
  double mean_seconds() const;
  /// Each counter with its rate, `host_time`, and each stage as STAGE_seconds.
  std::map<std::string, double> means() const;

 private:
  std::int64_t calls_ = 0;
  double seconds_ = 0;
  std::map<std::string, double> sums_;
  /// By counter, the time that its rate is over.
  std::map<std::string, double> counted_seconds_;
};

}  // namespace torchlap::gbench
