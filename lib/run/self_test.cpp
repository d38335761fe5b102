#include "run/self_test.hpp"

#include <ATen/ATen.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "results/statistics.hpp"
#include "timing/device_ops.hpp"
#include "torchlap/run/study.hpp"

namespace torchlap {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

std::string in_microseconds(double seconds) {
  return fmt::format("{:.6g} us", std::round(seconds * 1e9) / 1e3);
}

class SelfTest {
 public:
  explicit SelfTest(const SelfTestOptions& options)
      : trials_(options.trials),
        device_(detail::resolve_device(options.device)),
        ops_(detail::ops_for(device_)) {}

  std::vector<SelfTestCheck> run() {
    known_durations("host", host_timer);
    if (!device_.is_cpu()) {
      known_durations("event", event_timer);
      if (supports_graphs(device_)) {
        known_durations("graph", graph_timer);
      }
      launch_gaps();
      waiting_call();
      side_stream();
    }
    if (device_.is_cuda()) {
      cold_cache();
      escaped_capture();
    }
    overhead();
    if (trials_ > 0) {
      false_alarms();
    }
    return std::move(checks_);
  }

 private:
  void spin(Seconds duration) { ops_.spin(detail::current_stream(device_), duration); }
  c10::Stream other_stream() const {
    return c10::impl::VirtualGuardImpl(device_.type()).getStreamFromGlobalPool(device_);
  }

  CellResult timed(const std::function<Outputs(Lap&)>& work, StudyOptions options = {}) const {
    options.device = device_;
    options.rounds = 9;
    options.console = false;
    options.remove_launch_gaps = true;
    return Study("selftest", std::move(options))
        .pipeline([&](const Workload&, Lap& lap) { return work(lap); })
        .run()
        .cells.front();
  }

  CellResult timed_work(const std::function<void()>& work, TimerFactory timer = {}) const {
    return timed(
        [&](Lap&) {
          work();
          return Outputs();
        },
        {.timer = std::move(timer)});
  }

  /// `flag` is a word that one of the cell's warnings must hold.
  void expect_time(std::string name, const CellResult& cell, Seconds known, Seconds slack,
                   std::string_view flag = "") {
    const std::optional<double> time = cell.metric("median_time");
    const bool flagged =
        flag.empty() || std::ranges::any_of(cell.warnings, [&](const std::string& text) {
          return text.find(flag) != std::string::npos;
        });
    checks_.push_back({std::move(name),
                       fmt::format("{} +- {}{}", in_microseconds(known.count()),
                                   in_microseconds(slack.count()), flag.empty() ? "" : ", flagged"),
                       time ? in_microseconds(*time) + (flag.empty() ? ""
                                                        : flagged    ? ", flagged"
                                                                     : ", not flagged")
                            : cell.reason,
                       time && std::abs(*time - known.count()) <= slack.count() && flagged});
  }

  void known_durations(const char* name, const TimerFactory& timer) {
    const auto timed_spin = [&](Seconds known) { return timed_work([&] { spin(known); }, timer); };
    // A GPU leaves about 2 us between two kernels. The shortest spin shows that floor, and the
    // others the slope.
    const Seconds shortest = Microseconds(10);
    const Seconds most_floor = Microseconds(device_.is_cpu() ? 0 : 5);
    const CellResult first = timed_spin(shortest);
    expect_time(fmt::format("{} timer: floor", name), first, shortest + most_floor / 2,
                Microseconds(1) + most_floor / 2);
    const Seconds floor = std::clamp(Seconds(first.metric("median_time").value_or(0)) - shortest,
                                     Seconds(0), most_floor);
    for (const double microseconds : {1e2, 1e3, 1e4, 1e5}) {
      const Seconds known = Microseconds(microseconds);
      expect_time(fmt::format("{} timer", name), timed_spin(known), known + floor,
                  std::max<Seconds>(known / 100, Microseconds(1)));
    }
  }

  void launch_gaps() {
    const auto slow_launch = [&] {
      ops_.spin_host(Microseconds(100));
      spin(Microseconds(20));
    };
    expect_time("slow launches are left out", timed_work(slow_launch), Microseconds(20),
                Microseconds(5), "launch-bound");
  }

  void waiting_call() {
    const auto waits = [&] {
      spin(Microseconds(500));
      synchronize(device_);
    };
    expect_time("a call that waits does not hang", timed_work(waits), Microseconds(500),
                Microseconds(100), "could not be held");
  }

  void side_stream() {
    const c10::Stream other = other_stream();
    expect_time("a side stream is timed to its end",
                timed_work([&] { ops_.spin(other, Microseconds(5000)); }), Microseconds(5000),
                Microseconds(100), "another stream");
  }

  void cold_cache() {
    const at::Tensor data =
        at::ones({ops_.cache_bytes(device_) / 4 / 4}, at::TensorOptions(device_));
    const Outputs none;
    const Body read = [&]() -> const Outputs& {
      data.sum();
      return none;
    };
    // Both are timed alike, one call at a time, so that only the flush can tell them apart.
    const std::unique_ptr<Timer> timer = event_timer({detail::current_stream(device_), true});
    const std::function<void()> flush = ops_.cache_flusher(device_);
    std::vector<double> colds(15);
    std::vector<double> warms(colds.size());
    read();
    for (std::size_t i = 0; i < colds.size(); ++i) {
      flush();
      colds[i] = timer->measure(read, 1).elapsed.count();
      warms[i] = timer->measure(read, 1).elapsed.count();
    }
    const double cold = detail::median(std::move(colds));
    const double warm = detail::median(std::move(warms));
    checks_.push_back({"a cold cache is slower", "above " + in_microseconds(1.05 * warm),
                       in_microseconds(cold), warm > 0 && cold > 1.05 * warm});
  }

  void escaped_capture() {
    const at::Tensor output = at::zeros({1024}, at::TensorOptions(device_));
    const c10::Stream other = other_stream();
    const CellResult cell = timed(
        [&](Lap&) {
          spin(Microseconds(10));
          const c10::StreamGuard elsewhere(other);
          return Outputs{{"output", output.fill_(1)}};
        },
        {.timer = graph_timer});
    checks_.push_back({"work that escapes a graph", "wrong", std::string(to_string(cell.status)),
                       cell.status == Status::wrong});
  }

  void overhead() {
    expect_time("overhead of a call", timed_work([] {}), Seconds(0), Microseconds(1));
    const auto one_stage = [](Lap& lap) {
      const Lap::Stage stage = lap.stage("stage");
      return Outputs();
    };
    // On a device a stage is two events.
    expect_time("overhead of a stage", timed(one_stage, {.timer = host_timer}), Seconds(0),
                Microseconds(device_.is_cpu() ? 0.2 : 20));
  }

  void false_alarms() {
    // A real kernel, whose time varies with clocks and caches as a spin's does not.
    const bool has_tensors = device_.is_cpu() || device_.is_cuda();
    const std::int64_t size = device_.is_cpu() ? 256 : 2048;
    const at::Tensor matrix =
        has_tensors ? at::ones({size, size}, at::TensorOptions(device_)) : at::Tensor();
    std::int64_t alarms = 0;
    for (std::int64_t trial = 0; trial < trials_; ++trial) {
      Study study("selftest", {.device = device_,
                               .budget = Seconds(0.5),
                               .seed = static_cast<std::uint64_t>(trial),
                               .console = false});
      study.backends({"default", "default"}).pipeline([&](const Workload&) {
        if (has_tensors) {
          at::mm(matrix, matrix);
        } else {
          spin(Microseconds(1000));
        }
      });
      const Verdict verdict = study.run().comparisons.at(0).verdict;
      alarms += verdict == Verdict::faster || verdict == Verdict::slower ? 1 : 0;
    }
    const std::int64_t allowed = trials_ / 20;
    checks_.push_back({"false alarms, a backend against itself",
                       fmt::format("at most {} of {}", allowed, trials_),
                       fmt::format("{} of {}", alarms, trials_), alarms <= allowed});
  }

  std::int64_t trials_;
  c10::Device device_;
  detail::DeviceOps& ops_;
  std::vector<SelfTestCheck> checks_;
};

}  // namespace

std::vector<SelfTestCheck> self_test(const SelfTestOptions& options) {
  return SelfTest(options).run();
}

}  // namespace torchlap
