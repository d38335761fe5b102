#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <deque>
#include <map>

#include "timing/device_ops.hpp"
#include "timing/events.hpp"

namespace torchlap::testing {

/// Two asynchronous devices behind c10's real interface, in virtual time: a launch costs the host a
/// little and returns, and work runs when its stream reaches it. So every expected time is exact.
class SimulatedDevice final : public detail::DeviceOps {
 public:
  static constexpr double kLaunchCost = 5e-6;
  static constexpr double kWaitCost = 2e-6;
  static constexpr double kRecordCost = 1e-6;
  static constexpr std::size_t kQueueDepth = 1024;
  static constexpr double kWatts = 300;

  static c10::Device device(c10::DeviceIndex index = 0) { return {c10::kPrivateUse1, index}; }
  static c10::Stream stream(c10::StreamId id = 0, c10::DeviceIndex index = 0) {
    return c10::Stream(c10::Stream::UNSAFE, device(index), id);
  }

  /// Registers the device, and puts it in its first state.
  static SimulatedDevice& fresh() {
    static SimulatedDevice simulated;
    static const Guard guard(simulated);
    static const c10::impl::DeviceGuardImplRegistrar registrar(c10::kPrivateUse1, &guard);
    simulated = SimulatedDevice();
    detail::set_device_ops(c10::kPrivateUse1, simulated);
    return simulated;
  }

  /// Queues work on the current stream. `effect` happens when it runs.
  void launch(double seconds, std::function<void()> effect = {}) {
    launch_on(current_stream(current_device_), seconds, std::move(effect));
  }

  void launch_on(c10::Stream on, double seconds, std::function<void()> effect = {}) {
    host_ += kLaunchCost;
    seconds += kernel_gap;
    if (capturing_ != nullptr && on == current_stream(current_device_)) {
      capturing_->push_back({.seconds = seconds, .effect = std::move(effect)});
    } else {
      const bool device_is_full = last_hold_ && !last_hold_->released_at && on != last_held_;
      enqueue(on, {.seconds = seconds,
                   .effect = std::move(effect),
                   .behind = device_is_full ? last_hold_ : nullptr});
    }
  }

  /// Queues a copy, which needs no room among the kernels.
  void copy_on(c10::Stream on, double seconds) {
    host_ += kLaunchCost;
    enqueue(on, {.seconds = seconds});
  }

  Seconds now() override { return Seconds(host_); }
  void spin_host(Seconds duration) override { host_ += duration.count(); }
  void spin(c10::Stream on, Seconds duration) override { launch_on(on, duration.count()); }
  std::string name(c10::Device /*device*/) override { return "Simulated"; }
  std::function<void()> cache_flusher(c10::Device /*device*/) override {
    return [this] {
      launch(1e-3);
      cache_is_warm = false;
    };
  }
  void push_range(const std::string& name) override {
    ranges.push_back(name);
    ++open_ranges;
  }
  void pop_range() override { --open_ranges; }

  std::unique_ptr<detail::StreamHold> hold(c10::Stream on, Seconds limit) override {
    auto hold = std::make_unique<Hold>(*this);
    enqueue(on, {.seconds = limit.count(), .hold = hold->state});
    last_hold_ = hold->state;
    last_held_ = on;
    return hold;
  }

  bool supports_graphs() override { return true; }
  GraphCapturer capturer(c10::Device /*device*/,
                         const std::vector<at::Generator>& /*generators*/) override {
    return [this](const std::function<void()>& work) {
      auto graph = std::make_unique<Recording>(*this);
      capturing_ = &graph->ops;
      work();
      capturing_ = nullptr;
      return graph;
    };
  }

  bool is_capturing() override { return capturing_ != nullptr; }

  std::unique_ptr<detail::DeviceMonitor> monitor(c10::Device /*device*/) override {
    return std::make_unique<Sensors>(*this);
  }

  bool cache_is_warm = false;
  /// Like a CUDA context after an illegal access.
  bool poisoned = false;
  /// Asked after each sample.
  std::function<detail::DeviceClock()> clock = [] { return detail::DeviceClock{1980, 1980}; };
  /// How late the host wakes from a wait that blocked it.
  std::function<double()> late_wake = [] { return 0.0; };
  /// Lost by a stream before each kernel.
  double kernel_gap = 0;
  std::int64_t other_processes = 0;
  int waits = 0;
  int hold_timeouts = 0;
  std::vector<std::string> ranges;
  int open_ranges = 0;

 private:
  struct HoldState {
    std::optional<double> released_at;
    bool timed_out = false;
    double ended_at = 0;
  };
  struct Mark {
    c10::Stream stream;
    std::optional<double> reached_at;
  };
  struct Op {
    double seconds = 0;
    std::function<void()> effect;
    std::shared_ptr<HoldState> hold;
    std::shared_ptr<Mark> mark;
    /// A hold of another stream, which filled the device.
    std::shared_ptr<HoldState> behind;
    double queued_at = 0;
  };
  struct Queue {
    std::deque<Op> ops;
    double free_at = 0;
  };

  struct Hold final : detail::StreamHold {
    explicit Hold(SimulatedDevice& on) : device(on) {}
    ~Hold() override { release(); }
    void release() override { state->released_at = state->released_at.value_or(device.host_); }
    bool timed_out() const override { return state->timed_out; }

    SimulatedDevice& device;
    std::shared_ptr<HoldState> state = std::make_shared<HoldState>();
  };

  struct Recording final : Graph {
    explicit Recording(SimulatedDevice& on) : device(on) {}
    void replay() override {
      device.host_ += kLaunchCost;
      Op whole{.effect = [this] {
        for (const Op& op : ops) {
          if (op.effect) {
            op.effect();
          }
        }
      }};
      for (const Op& op : ops) {
        whole.seconds += op.seconds;
      }
      device.enqueue(device.current_stream(device.current_device_), std::move(whole));
    }

    SimulatedDevice& device;
    std::vector<Op> ops;
  };

  struct Sensors final : detail::DeviceMonitor {
    explicit Sensors(SimulatedDevice& on) : device(on) {}
    detail::DeviceClock clock() override { return device.clock(); }
    std::optional<double> energy_joules() override { return device.joules_; }
    detail::DeviceState state() override { return {60, 97, device.other_processes, 700}; }

    SimulatedDevice& device;
  };

  class Guard final : public c10::impl::DeviceGuardImplInterface {
   public:
    explicit Guard(SimulatedDevice& simulated) : s_(simulated) {}

    c10::DeviceType type() const override { return c10::kPrivateUse1; }
    c10::DeviceIndex deviceCount() const noexcept override { return 2; }
    c10::Device getDevice() const override { return device(s_.current_device_); }
    c10::Device exchangeDevice(c10::Device to) const override {
      return device(std::exchange(s_.current_device_, to.index()));
    }
    void setDevice(c10::Device to) const override { exchangeDevice(to); }
    void uncheckedSetDevice(c10::Device to) const noexcept override {
      s_.current_device_ = to.index();
    }
    c10::Stream getStream(c10::Device on) const override { return s_.current_stream(on.index()); }
    c10::Stream getStreamFromGlobalPool(c10::Device on, bool /*high*/) const override {
      return stream(99, on.index());
    }
    c10::Stream exchangeStream(c10::Stream to) const noexcept override {
      return stream(std::exchange(s_.current_ids_[to.device_index()], to.id()), to.device_index());
    }

    void record(void** event, const c10::Stream& on, c10::DeviceIndex index,
                c10::EventFlag flag) const override {
      TORCH_CHECK(flag == detail::timing_flag(), "this event cannot be timed");
      s_.host_ += kRecordCost;
      destroyEvent(*event, index);
      *event = new std::shared_ptr<Mark>(std::make_shared<Mark>(Mark{on}));
      s_.enqueue(on, {.mark = mark(*event)});
    }
    void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
      delete static_cast<std::shared_ptr<Mark>*>(event);
    }
    bool queryEvent(void* event) const override {
      s_.advance(s_.queue_of(mark(event)->stream));
      return mark(event)->reached_at <= s_.host_;
    }
    void synchronizeEvent(void* event) const override {
      s_.advance(s_.queue_of(mark(event)->stream));
      s_.wait_until(mark(event)->reached_at.value());
    }
    void synchronizeStream(const c10::Stream& on) const override {
      s_.wait_until(s_.advance(s_.queue_of(on)));
    }
    void synchronizeDevice(c10::DeviceIndex index) const override {
      double idle_at = 0;
      for (auto& [key, queue] : s_.queues_) {
        if (key.first == index) {
          idle_at = std::max(idle_at, s_.advance(queue));
        }
      }
      s_.wait_until(idle_at);
    }
    double elapsedTime(void* start, void* stop, c10::DeviceIndex /*index*/) const override {
      TORCH_CHECK(queryEvent(start) && queryEvent(stop), "the device has not reached the event");
      return 1e3 * (mark(stop)->reached_at.value() - mark(start)->reached_at.value());
    }

   private:
    static const std::shared_ptr<Mark>& mark(void* event) {
      return *static_cast<std::shared_ptr<Mark>*>(event);
    }

    SimulatedDevice& s_;
  };

  c10::Stream current_stream(c10::DeviceIndex index) { return stream(current_ids_[index], index); }
  Queue& queue_of(c10::Stream on) { return queues_[{on.device_index(), on.id()}]; }

  void enqueue(c10::Stream on, Op op) {
    Queue& queue = queue_of(on);
    if (queue.ops.size() >= kQueueDepth) {
      host_ = std::max(host_, advance(queue));
    }
    op.queued_at = host_;
    queue.ops.push_back(std::move(op));
  }

  void wait_until(double time) {
    TORCH_CHECK(!poisoned, "an illegal memory access was encountered");
    ++waits;
    host_ = (time > host_ ? time + late_wake() : host_) + kWaitCost;
  }

  /// Runs a queue to its end, as when the host waits: a hold not yet released runs to its limit.
  double advance(Queue& queue) {
    for (const Op& op : std::exchange(queue.ops, {})) {
      if (op.behind) {
        advance(queue_of(last_held_));
      }
      const double start =
          std::max({queue.free_at, op.queued_at, op.behind ? op.behind->ended_at : 0});
      queue.free_at = start + op.seconds;
      if (op.hold) {
        op.hold->timed_out = op.hold->released_at.value_or(queue.free_at) >= queue.free_at;
        if (op.hold->timed_out) {
          ++hold_timeouts;
        } else {
          queue.free_at = std::max(start, *op.hold->released_at);
        }
        op.hold->ended_at = queue.free_at;
      } else {
        joules_ += kWatts * op.seconds;
      }
      if (op.mark) {
        op.mark->reached_at = start;
      }
      if (op.effect) {
        op.effect();
      }
    }
    return queue.free_at;
  }

  double host_ = 0;
  double joules_ = 0;
  c10::DeviceIndex current_device_ = 0;
  std::map<c10::DeviceIndex, c10::StreamId> current_ids_;
  std::map<std::pair<c10::DeviceIndex, c10::StreamId>, Queue> queues_;
  std::shared_ptr<HoldState> last_hold_;
  c10::Stream last_held_ = stream();
  std::vector<Op>* capturing_ = nullptr;
};

}  // namespace torchlap::testing
