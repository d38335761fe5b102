#include "calls/other_threads.hpp"

#include <algorithm>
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
  ++running_;
  Clock::time_point never = kNever;
  first_start_.compare_exchange_strong(never, Clock::now());
}

void OtherThreads::end() {
  last_end_ = Clock::now();
  --running_;
}

double OtherThreads::take_span() {
  if (first_start_.load() == kNever) {
    return 0;
  }
  const Clock::time_point now = Clock::now();
  const Clock::time_point first = first_start_.exchange(kNever);
  const bool goes_on = running_ > 0;
  if (goes_on) {
    first_start_ = now;
  }
  return std::max(std::chrono::duration<double>((goes_on ? now : last_end_.load()) - first).count(),
                  0.0);
}

}  // namespace torchlap::detail
