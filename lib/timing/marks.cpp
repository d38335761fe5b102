#include "timing/marks.hpp"

#include "timing/events.hpp"

namespace torchlap::detail {
namespace {

/// Shorter than a scheduler's time slice, and long enough for a system call to cost next to
/// nothing.
constexpr Seconds kMinPreemption{3e-4};

/// Some sandboxes count CPU time in ticks, and there every call would look like another process's
/// turn.
bool counts_cpu_time_finely() {
  // A fine count also stalls now and then, while a hypervisor has the core.
  constexpr int kProbes = 15;
  int advanced = 0;
  for (int probe = 0; probe < kProbes; ++probe) {
    const Seconds before = process_use().cpu;
    for (const Seconds start = monotonic_now(); monotonic_now() - start < kMinPreemption / 10;) {
    }
    advanced += process_use().cpu == before ? 0 : 1;
  }
  return 3 * advanced >= kProbes;
}

}  // namespace

void Marks::reserve(std::size_t count) {
  for (size_ = capacity(); size_ < count;) {
    add();
  }
}

std::size_t Marks::capacity() const { return on_cpu() ? readings_.size() : events_.size(); }

void Marks::restart() {
  size_ = 0;
  wait();
  compared_at_ = ops_.now();
  use_ = process_use();
  preempted_ = {};
}

Seconds Marks::read_clock() {
  static const bool sees_preemption = counts_cpu_time_finely();
  const Seconds now = ops_.now();
  if (sees_preemption && now - compared_at_ >= kMinPreemption) {
    const ProcessUse use = process_use();
    const Seconds lost = now - compared_at_ - (use.cpu - use_.cpu);
    // Time that the pipeline spent asleep is its own.
    if (lost >= kMinPreemption && use.sleeps == use_.sleeps) {
      preempted_ += lost;
    }
    compared_at_ = now;
    use_ = use;
  }
  return now - preempted_;
}

void Marks::add() {
  const bool full = size_ == capacity();
  if (on_cpu()) {
    (full ? readings_.emplace_back() : readings_[size_]) = read_clock();
  } else {
    (full ? events_.emplace_back(timing_event(stream_.device_type())) : events_[size_])
        .record(stream_);
  }
  ++size_;
}

bool Marks::follow_current_stream() const {
  return on_cpu() || current_stream(stream_.device()) == stream_;
}

void Marks::wait() const { synchronize(stream_.device()); }

double Marks::seconds_after(std::size_t mark) const {
  return (on_cpu() ? readings_[mark + 1] - readings_[mark]
                   : time_between(events_[mark], events_[mark + 1]))
      .count();
}

}  // namespace torchlap::detail
