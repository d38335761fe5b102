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

constexpr const char* kNotHeld =
    "timed with launch gaps: the call waits for the device, loads a module, fills the queue or "
    "uses another stream, so the stream could not be held";
constexpr const char* kSideStream =
    "work on another stream outlasted the stop event, and was timed to its end";

class EventTimer : public Timer {
 public:
  explicit EventTimer(const TimerContext& context)
      : stream_(context.stream),
        ops_(detail::ops_for(stream_.device())),
        start_(detail::timing_event(stream_.device_type())),
        stop_(detail::timing_event(stream_.device_type())),
        end_(detail::timing_event(stream_.device_type())),
        wants_hold_(context.short_calls),
        calls_per_hold_(wants_hold_ ? kCallsPerHold : 0) {
    std::vector<double> tails(9);
    for (double& tail : tails) {
      stop_.record(stream_);
      tail = tail_after_stop().count();
    }
    idle_tail_ = Seconds(detail::median(std::move(tails)));
  }

  Timing measure(const Body& body, std::int64_t calls) override {
    Timing timing{.host = Seconds(0)};
    bool gaps = false;
    bool side_stream = false;
    while (calls > 0) {
      const Span span =
          time_span(body, calls_per_hold_ > 0 ? std::min(calls, calls_per_hold_) : calls);
      timing.elapsed += span.elapsed;
      *timing.host += span.host;
      gaps = gaps || (wants_hold_ && !span.held);
      side_stream = side_stream || span.side_stream;
      calls -= span.calls;
    }
    if (gaps) {
      timing.flags.emplace_back(kNotHeld);
    }
    if (side_stream) {
      timing.flags.emplace_back(kSideStream);
    }
    return timing;
  }

 private:
  struct Span {
    std::int64_t calls;
    Seconds elapsed{};
    Seconds host{};
    bool held = false;
    bool side_stream = false;
  };

  /// From the stop event to the moment when the whole device is idle.
  Seconds tail_after_stop() {
    synchronize(stream_.device());
    end_.record(stream_);
    end_.synchronize();
    return time_between(stop_, end_);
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

    const Seconds tail = tail_after_stop();
    span.elapsed = time_between(start_, stop_);
    span.held = hold && !hold->timed_out();
    span.side_stream = tail > 2 * idle_tail_ + kSideStreamSlack;
    if (span.side_stream) {
      span.elapsed += tail - idle_tail_;
    }

    // A side stream is not held, so its work would start before the start event. One late wake-up
    // of the host looks the same, hence the count.
    side_streams_in_a_row_ = span.side_stream ? side_streams_in_a_row_ + 1 : 0;
    if (!hold || side_streams_in_a_row_ >= 3) {
      calls_per_hold_ = 0;
    } else if (!span.held) {
      calls_per_hold_ = calls > 1 ? 1 : 0;
    }
    return span;
  }

  c10::Stream stream_;
  detail::DeviceOps& ops_;
  c10::Event start_;
  c10::Event stop_;
  c10::Event end_;
  bool wants_hold_;
  /// 0 once holding has been given up.
  std::int64_t calls_per_hold_;
  int side_streams_in_a_row_ = 0;
  Seconds idle_tail_{};
};

}  // namespace

std::unique_ptr<Timer> event_timer(const TimerContext& context) {
  if (context.stream.device().is_cpu()) {
    throw Unsupported("the CPU has no events to time; use the host timer");
  }
  return std::make_unique<EventTimer>(context);
}

}  // namespace torchlap
