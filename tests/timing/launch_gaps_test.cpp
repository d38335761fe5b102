#include "support/catch.hpp"
#include "support/warnings.hpp"
#include "timing/simulate.hpp"

namespace torchlap::testing {
namespace {

void launch_small_kernels(SimulatedDevice& device, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    device.launch(1e-6);
  }
}

/// Times backends "a" and "b" with their launch gaps removed where they can be.
Results compare_held(const std::function<void()>& a, const std::function<void()>& b) {
  return Study("held",
               {.device = SimulatedDevice::device(), .console = false, .remove_launch_gaps = true})
      .pipeline([&](const Workload& workload) { workload.params.get("b", false) ? b() : a(); })
      .backend({.name = "a"})
      .backend({.name = "b", .params = {{"b", true}}})
      .run();
}

TEST_CASE("launch gaps: on request, a short kernel is timed without its launch") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const CellResult cell =
      simulate([&](Lap&) { device.launch(1e-6); }, {.remove_launch_gaps = true});
  CHECK(cell.metric("median_time").value() == Approx(1e-6));
  CHECK(cell.metric("host_time").value() == Approx(SimulatedDevice::kLaunchCost));
  CHECK(cell.notes.at("launch_gaps") == "removed");
  CHECK(mentions(cell.warnings, "launch-bound"));
  CHECK(device.hold_timeouts == 0);
}

TEST_CASE("launch gaps: a run without them is not the same study as one with them") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const auto identity_with = [&](bool removed) {
    return Study("gaps", {.device = SimulatedDevice::device(),
                          .rounds = 1,
                          .console = false,
                          .remove_launch_gaps = removed})
        .pipeline([&](const Workload&) { device.launch(1e-4); })
        .run()
        .identity;
  };
  CHECK(identity_with(true).get<std::string>("launch_gaps") == "remove");
  CHECK(identity_with(false).get<std::string>("launch_gaps") == "keep");
}

TEST_CASE("launch gaps: a pipeline keeps those that its users would see, however short it is") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const std::size_t launches = GENERATE(390, 410);
  const CellResult cell =
      simulate([&](Lap&) { launch_small_kernels(device, launches); }, {.rounds = 3});
  CHECK(cell.metric("median_time").value() ==
        Approx(static_cast<double>(launches) * SimulatedDevice::kLaunchCost).epsilon(0.01));
  CHECK(cell.notes.at("launch_gaps") == "kept");
  CHECK(mentions(cell.warnings, "launch-bound"));
}

TEST_CASE("launch gaps: when one backend cannot be held, none is") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  int calls = 0;
  // It may begin to wait only when rounds with a hold have been taken.
  const int first_wait = GENERATE(0, 6000);
  const Results results = compare_held([&] { launch_small_kernels(device, 10); },
                                       [&] {
                                         launch_small_kernels(device, 10);
                                         if (++calls > first_wait) {
                                           synchronize(SimulatedDevice::device());
                                         }
                                       });
  for (const CellResult& cell : results.cells) {
    CHECK(cell.notes.at("launch_gaps") == "kept");
    CHECK(cell.metric("min_time").value() >= 10 * SimulatedDevice::kLaunchCost);
    CHECK(mentions(cell.warnings, "could not be held for 'b'"));
  }
  CHECK(results.comparisons.at(0).speedup > 0.9);
}

TEST_CASE("launch gaps: a call that works on its own stream, and waits for it, gains nothing") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const c10::Stream own = SimulatedDevice::stream(5);
  const double on_the_held_stream = GENERATE(1e-6, 5e-5);
  const Results results = compare_held([&] { device.launch(1e-4); },
                                       [&] {
                                         device.launch_on(own, 2e-4);
                                         own.synchronize();
                                         device.launch(on_the_held_stream);
                                       });
  CHECK(results.cells[1].metric("min_time").value() >= 2e-4);
  CHECK(results.comparisons.at(0).verdict == Verdict::slower);
}

TEST_CASE("launch gaps: a copy on a stream of the call's own is not lost") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const c10::Stream own = SimulatedDevice::stream(5);
  const double kernel = GENERATE(1e-6, 1e-5);
  const double copy = 50 * kernel;
  const Results results = compare_held([&] { device.launch(2e-5); },
                                       [&] {
                                         device.copy_on(own, copy);
                                         own.synchronize();
                                         device.launch(kernel);
                                       });
  CHECK(results.cells[1].metric("min_time").value() >= copy);
}

TEST_CASE("launch gaps: a short kernel behind a slow launcher is timed without it") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const Seconds launcher{GENERATE(50e-6, 200e-6)};
  const Results results = compare_held([&] { device.launch(8e-6); },
                                       [&] {
                                         device.spin_host(launcher);
                                         device.launch(4e-6);
                                       });
  CHECK(results.cells[1].notes.at("launch_gaps") == "removed");
  CHECK(results.comparisons.at(0).speedup == Approx(2));
}

TEST_CASE("launch gaps: the timer stops holding a call that waits or fills the queue") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const auto timer = event_timer({SimulatedDevice::stream(), true});
  std::function<void()> work;
  SECTION("the call waits") {
    work = [&] {
      device.launch(1e-4);
      synchronize(SimulatedDevice::device());
    };
  }
  SECTION("the call fills the queue") {
    work = [&] { launch_small_kernels(device, SimulatedDevice::kQueueDepth + 1); };
  }
  for (int sample = 0; sample < 5; ++sample) {
    const Timing timing = time_calls(*timer, 4, work);
    CHECK(timing.elapsed.count() < 0.03);
    CHECK(timing.hold_failed);
  }
  CHECK(device.hold_timeouts == 2);
}

TEST_CASE("launch gaps: a batch that fills the queue is held in parts") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const auto timer = event_timer({SimulatedDevice::stream(), true});
  const Timing timing = time_calls(*timer, 20, [&] { launch_small_kernels(device, 100); });
  CHECK(timing.elapsed.count() == Approx(20 * 100e-6));
  CHECK_FALSE(timing.hold_failed);
}

TEST_CASE("launch gaps: an exception releases the stream") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  CHECK_THROWS(
      time_calls(*event_timer({SimulatedDevice::stream(), true}), 1, [] { throw Error("no"); }));
  synchronize(SimulatedDevice::device());
  CHECK(device.hold_timeouts == 0);
}

}  // namespace
}  // namespace torchlap::testing
