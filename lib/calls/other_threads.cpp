#include "calls/other_threads.hpp"

#include <thread>

#include "calls/observer.hpp"

namespace torchlap::detail {

void OtherThreads::watch(const std::function<void()>& run) {
  const auto elsewhere = [this, own = std::this_thread::get_id()](void (OtherThreads::*note)()) {
    return [this, own, note](const OperatorCall&) {
      if (std::this_thread::get_id() != own) {
        (this->*note)();
      }
    };
  };
  observe_every_thread({elsewhere(&OtherThreads::start), elsewhere(&OtherThreads::end)}, run);
}

void OtherThreads::start() {
  if (running_++ == 0) {
    busy_since_ = Clock::now();
  }
}

void OtherThreads::end() {
  if (--running_ == 0) {
    add_busy(busy_since_.exchange(kNever), Clock::now());
  }
}

void OtherThreads::add_busy(Clock::time_point from, Clock::time_point to) {
  busy_ticks_ += from < to ? (to - from).count() : 0;
}

double OtherThreads::take_busy_seconds() {
  if (Clock::time_point since = busy_since_; since != kNever) {
    if (const Clock::time_point now = Clock::now();
        busy_since_.compare_exchange_strong(since, now)) {
      add_busy(since, now);
    }
  }
  return std::chrono::duration<double>(Clock::duration(busy_ticks_.exchange(0))).count();
}

}  // namespace torchlap::detail
