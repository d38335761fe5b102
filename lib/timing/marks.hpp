#pragma once

#include <c10/core/Event.h>

#include <deque>
#include <vector>

#include "timing/device_ops.hpp"

namespace torchlap::detail {

/// Moments on a stream: events on a device, and readings of the clock on the CPU.
class Marks {
 public:
  explicit Marks(c10::Stream stream) : stream_(stream), ops_(ops_for(stream.device())) {}

  /// Makes room beforehand, since making an event takes longer than recording one.
  void reserve(std::size_t count);
  /// Forgets the marks so far, and waits for the device.
  void restart();

  /// It never waits.
  void add();
  std::size_t size() const { return size_; }
  /// The host's clock. For the CPU it is the one that a mark reads.
  Seconds host_clock() { return on_cpu() ? read_clock() : ops_.now(); }
  /// Whether this thread's work is queued between the marks.
  bool follow_current_stream() const;

  /// Until the device has passed every mark.
  void wait() const;
  /// From a mark to the next, after `wait`. On the CPU it leaves out spells in which this process
  /// was ready to run and others had every core.
  double seconds_after(std::size_t mark) const;

 private:
  bool on_cpu() const { return stream_.device().is_cpu(); }
  std::size_t capacity() const;
  Seconds read_clock();

  c10::Stream stream_;
  DeviceOps& ops_;
  std::size_t size_ = 0;
  std::vector<Seconds> readings_;
  /// The clock, and the process's use of the CPU, when they were last compared.
  Seconds compared_at_{};
  ProcessUse use_;
  Seconds preempted_{};
  std::deque<c10::Event> events_;
};

}  // namespace torchlap::detail
