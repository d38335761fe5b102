#pragma once

#include <atomic>
#include <chrono>
#include <functional>

namespace torchlap::detail {

/// Tells when threads other than this one run operators.
class OtherThreads {
 public:
  void watch(const std::function<void()>& run);

  /// The seconds from the start of their first operator to the end of their last, within the time
  /// since this was last asked. It reads no clock while they do nothing.
  double take_span();

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  void start();
  void end();

  // No mutex, which a process that forks during the run could inherit locked.
  std::atomic<int> running_ = 0;
  std::atomic<Clock::time_point> first_start_ = kNever;
  std::atomic<Clock::time_point> last_end_{};
};

}  // namespace torchlap::detail
