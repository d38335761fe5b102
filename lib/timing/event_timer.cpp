#include <algorithm>

#include "results/statistics.hpp"
#include "timing/device_ops.hpp"
#include "timing/events.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/timing/timer.hpp"

namespace torchlap {
namespace {

using detail::time_between;

/// A held stream lets go by itself after this long, so that a call which waits for it cannot hang.
constexpr Seconds kHoldLimit{0.25};
/// Few enough calls for their launches to fit in the device's queue.
constexpr std::int64_t kCallsPerHold = 64;
constexpr Seconds kSideStreamSlack{20e-6};

constexpr const char* kSideStream =
    "work on another stream outlasted the stop event, and was timed to its end";

class EventTimer : public Timer {
 public:
  explicit EventTimer(const TimerContext& context)
      : stream_(context.stream),
        ops_(detail::ops_for(stream_.device())),
        wants_hold_(context.short_calls),
        calls_per_hold_(wants_hold_ ? kCallsPerHold : 0) {
    std::vector<double> waits(9);
    for (double& wait : waits) {
      stop_.record(stream_);
      wait = wait_for_other_streams().count();
    }
    idle_wait_ = Seconds(detail::median(std::move(waits)));
  }

  Timing measure(const Body& body, std::int64_t calls) override {
    Timing timing{.host = Seconds(0)};
    bool side_stream = false;
    while (calls > 0) {
      const Span span =
          time_span(body, calls_per_hold_ > 0 ? std::min(calls, calls_per_hold_) : calls);
      if (span.timed_out && span.calls > 1) {
        calls_per_hold_ = (span.calls + 7) / 8;  // fewer calls may fit in the queue
        continue;
      }
      // Nothing orders a side stream's work after the start event. A host that lost its core for a
      // moment looks the same, hence the count.
      side_streams_in_a_row_ = span.side_stream ? side_streams_in_a_row_ + 1 : 0;
      if (!span.held || side_streams_in_a_row_ >= 3) {
        calls_per_hold_ = 0;
      }
      timing.elapsed += span.elapsed;
      *timing.host += span.host;
      side_stream = side_stream || span.side_stream;
      calls -= span.calls;
    }
    timing.hold_failed = wants_hold_ && calls_per_hold_ == 0;
    if (side_stream) {
      timing.flags.emplace_back(kSideStream);
    }
    return timing;
  }

  std::string name() const override { return "event"; }
  bool pairs_by_calls() const override { return true; }

 private:
  struct Span {
    std::int64_t calls;
    Seconds elapsed{};
    Seconds host{};
    bool timed_out = false;
    bool held = false;
    bool side_stream = false;
  };

  /// From when the host has seen the stop event until the whole device is idle. So a host that
  /// wakes late from the first wait adds nothing.
  Seconds wait_for_other_streams() {
    stop_.synchronize();
    awake_.record(stream_);
    synchronize(stream_.device());
    end_.record(stream_);
    end_.synchronize();
    return time_between(awake_, end_);
  }

  Span time_span(const Body& body, std::int64_t calls) {
    Span span{calls};
    synchronize(stream_.device());
    const std::unique_ptr<detail::StreamHold> hold =
        calls_per_hold_ > 0 ? ops_.hold(stream_, kHoldLimit) : nullptr;
    start_.record(stream_);
    const Seconds begun = ops_.now();
    for (std::int64_t i = 0; i < calls; ++i) {
      body();
    }
    span.host = ops_.now() - begun;
    stop_.record(stream_);
    if (hold) {
      hold->release();
    }

    span.side_stream = wait_for_other_streams() > 2 * idle_wait_ + kSideStreamSlack;
    span.elapsed =
        span.side_stream ? time_between(start_, end_) - idle_wait_ : time_between(start_, stop_);
    span.timed_out = hold && hold->timed_out();
    span.held = hold && !span.timed_out;
    return span;
  }

  c10::Stream stream_;
  detail::DeviceOps& ops_;
  c10::Event start_ = detail::timing_event(stream_.device_type());
  c10::Event stop_ = detail::timing_event(stream_.device_type());
  c10::Event awake_ = detail::timing_event(stream_.device_type());
  c10::Event end_ = detail::timing_event(stream_.device_type());
  bool wants_hold_;
  /// 0 once holding has been given up.
  std::int64_t calls_per_hold_;
  int side_streams_in_a_row_ = 0;
  Seconds idle_wait_{};
};

}  // namespace

std::unique_ptr<Timer> event_timer(const TimerContext& context) {
  if (context.stream.device().is_cpu()) {
    throw Unsupported("the CPU has no events to time; use the host timer");
  }
  return std::make_unique<EventTimer>(context);
}

}  // namespace torchlap
