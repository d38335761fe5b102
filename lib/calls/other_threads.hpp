#pragma once

#include <atomic>
#include <chrono>
#include <functional>

namespace torchlap::detail {

/// Tells when threads other than this one run operators.
class OtherThreads {
 public:
  void watch(const std::function<void()>& run);

  /// The seconds in which any of them was in an operator, since this was last asked. It reads no
  /// clock while they do nothing.
  double take_busy_seconds();

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  void start();
  void end();
  void add_busy(Clock::time_point from, Clock::time_point to);

  // No mutex, which a process that forks during the run could inherit locked.
  std::atomic<int> running_ = 0;
  std::atomic<Clock::time_point> busy_since_ = kNever;
  std::atomic<Clock::rep> busy_ticks_ = 0;
};

}  // namespace torchlap::detail
