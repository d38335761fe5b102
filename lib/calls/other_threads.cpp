#include "calls/other_threads.hpp"

#include <algorithm>
#include <thread>

#include "calls/observer.hpp"

namespace torchlap::detail {
namespace {

/// It leaves room for 78 hours.
constexpr std::uint64_t kMaxRunning = 1 << 16;

}  // namespace

void OtherThreads::watch(const std::function<void()>& run) {
  const auto elsewhere = [this, own = std::this_thread::get_id()](int change) {
    return [this, own, change](const OperatorCall&) {
      if (std::this_thread::get_id() != own) {
        advance(change);
      }
    };
  };
  observe_every_thread({elsewhere(1), elsewhere(-1)}, run);
}

void OtherThreads::advance(int change) {
  const std::uint64_t now =
      (std::chrono::steady_clock::now() - began_) / std::chrono::nanoseconds(1);
  std::uint64_t old = state_;
  const auto uncounted = [&] { return now - std::min(now, old / kMaxRunning); };
  while (!state_.compare_exchange_weak(old, old + uncounted() * kMaxRunning + change)) {
  }
  busy_nanoseconds_ += old % kMaxRunning > 0 ? uncounted() : 0;
}

double OtherThreads::take_busy_seconds() {
  if (state_ % kMaxRunning > 0) {
    advance(0);
  }
  return 1e-9 * static_cast<double>(busy_nanoseconds_.exchange(0));
}

}  // namespace torchlap::detail
