#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>

namespace torchlap::detail {

/// Tells when threads other than this one run operators.
class OtherThreads {
 public:
  /// Calls `run`. Only operators that start during it are seen.
  void watch(const std::function<void()>& run);

  bool ran_any() const { return state_ != 0; }

  /// The seconds in which any of them was in an operator, since this was last asked. It reads no
  /// clock while they do nothing.
  double take_busy_seconds();

 private:
  /// Counts the time up to now, and changes the number of running operators.
  void advance(int change);

  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  /// The running operators in the low bits, and above them the nanoseconds from `began_` that are
  /// counted. A mutex would not do: a process that forks during the run could inherit it locked.
  std::atomic<std::uint64_t> state_ = 0;
  std::atomic<std::uint64_t> busy_nanoseconds_ = 0;
};

}  // namespace torchlap::detail
