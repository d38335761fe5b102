#include <ATen/ATen.h>

#include "run/self_test.hpp"
#include "support/catch.hpp"
#include "support/warnings.hpp"
#include "timing/roofline.hpp"
#include "timing/simulate.hpp"
#include "torchlap/timing/recorder.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

TEST_CASE("a timer measures the work and not its launch") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const auto timer = GENERATE(host_timer, event_timer)({SimulatedDevice::stream()});
  device.launch(1.0);  // left over from before, and no part of the sample
  const Timing timing = time_calls(*timer, 2, [&] { device.launch(0.05); });
  CHECK(timing.elapsed.count() == Approx(0.1).margin(2e-5));
  CHECK(timing.host->count() == Approx(2 * SimulatedDevice::kLaunchCost));
  CHECK(timing.flags.empty());
}

TEST_CASE("a study follows its own device and stream, and restores the caller's") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const c10::Stream stream = SimulatedDevice::stream(7, 1);
  device.launch_on(SimulatedDevice::stream(), 1e6);  // device 0 is busy with something else
  const CellResult cell = simulate(
      [&](Lap&) {
        CHECK(detail::current_stream(stream.device()) == stream);
        device.launch(0.01);
      },
      {.device = stream.device(),
       .stream = stream,
       .timer = GENERATE(host_timer, event_timer),
       .rounds = 3});
  CHECK(cell.metric("median_time").value() == Approx(0.01).margin(2e-5));
  CHECK_FALSE(mentions(cell.warnings, "another stream"));
  CHECK(device.now().count() < 100);
  CHECK(detail::resolve_device(c10::kPrivateUse1) == SimulatedDevice::device(0));
  CHECK(detail::current_stream(stream.device()).id() == 0);
}

TEST_CASE("stages are device times and named ranges, and never wait") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const CellResult cell = simulate(
      [&](Lap& lap) {
        const int waits = device.waits;
        lap.count("images", 2);
        {
          const auto denoise = lap.stage("denoise");
          lap.count("steps", 3);
          for (int i = 0; i < 3; ++i) {
            const auto step = lap.stage("step");
            device.launch(0.01);
          }
        }
        {
          const auto decode = lap.stage("decode");
          device.launch(0.02);
        }
        CHECK(device.waits == waits);
      },
      {.rounds = 2});
  REQUIRE(cell.stages.size() == 3);
  CHECK(cell.stages[1].name == "denoise/step");
  CHECK(cell.stages[1].count == 3);
  CHECK(cell.stages[1].seconds == Approx(0.03).margin(2e-5));
  CHECK(cell.stages[2].seconds == Approx(0.02));
  CHECK(cell.metric("steps_per_second").value() == Approx(100).epsilon(1e-3));
  CHECK(cell.metric("images_per_second").value() == Approx(40).epsilon(1e-3));
  CHECK(cell.metric("energy_per_image").value() == Approx(SimulatedDevice::kWatts * 0.05 / 2));
  CHECK(cell.metric("gpu_utilization") == 97);
  CHECK(device.ranges.at(1) == "step");
  CHECK(device.open_ranges == 0);
}

TEST_CASE("side streams: work past the stop event is timed to its end, and flagged") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const double seconds = GENERATE(1e-4, 0.05);
  const CellResult cell =
      simulate([&](Lap&) { device.launch_on(SimulatedDevice::stream(3), seconds); },
               {.remove_launch_gaps = GENERATE(false, true)});
  CHECK(cell.metric("median_time").value() == Approx(seconds).epsilon(0.01));
  CHECK(mentions(cell.warnings, "outlasted the stop event"));
}

TEST_CASE("side streams: a host that wakes late is not taken for one") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  device.late_wake = [] { return 60e-6; };
  const CellResult cell = simulate([&](Lap&) { device.launch(2e-5); },
                                   {.cache = Cache::cold, .remove_launch_gaps = true});
  CHECK(cell.metric("median_time").value() == Approx(2e-5));
  CHECK_FALSE(mentions(cell.warnings, "another stream"));
  CHECK(cell.notes.at("launch_gaps") == "removed");

  const CellResult beside =
      simulate([&](Lap&) { device.launch_on(SimulatedDevice::stream(3), 0.01); });
  CHECK(beside.metric("median_time").value() == Approx(0.01).epsilon(0.01));
}

TEST_CASE("caches: a cold cache is flushed before every call, outside its time") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const auto work = [&](Lap&) {
    device.launch(std::exchange(device.cache_is_warm, true) ? 1e-5 : 3e-5);
  };
  CHECK(simulate(work, {.remove_launch_gaps = true}).metric("median_time").value() == Approx(1e-5));
  const CellResult cold = simulate(work, {.cache = Cache::cold, .remove_launch_gaps = true});
  CHECK(cold.metric("median_time").value() == Approx(3e-5));
  CHECK(cold.metric("calls_per_sample") == 1);
}

TEST_CASE("graphs: a replay leaves launches out, and work that escaped capture is wrong") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  at::Tensor output = at::zeros({4}, GENERATE(at::kFloat, at::kLong));
  const auto writing_on = [&](c10::StreamId stream) {
    return simulate(
        [&](Lap& lap) {
          lap.count("rows", 4);
          for (int i = 0; i < 999; ++i) {
            device.launch(3e-6);
          }
          device.launch_on(SimulatedDevice::stream(stream), 3e-6, [&] { output.fill_(1); });
          return output;
        },
        {.timer = graph_timer, .rounds = 3});
  };
  const CellResult captured = writing_on(0);
  CHECK(captured.metric("median_time").value() == Approx(3e-3).epsilon(0.01));
  CHECK(captured.metric("rows") == 4);
  CHECK_FALSE(mentions(captured.warnings, "launch-bound"));

  const CellResult escaped = writing_on(3);
  CHECK(escaped.status == Status::wrong);
  CHECK_THAT(escaped.reason, ContainsSubstring("escaped capture"));
}

TEST_CASE("device state: throttling and other processes reach the report") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  device.clock = [] { return detail::DeviceClock{900, 1980, "temperature"}; };
  device.other_processes = 2;
  const CellResult cell = simulate([&](Lap&) { device.launch(0.01); });
  CHECK(cell.status == Status::ok);
  CHECK(mentions(cell.warnings, "so all were kept"));
  CHECK(mentions(cell.warnings, "other processes"));
}

TEST_CASE(
    "throttling: a device at its power cap loses no sample, and one far below its clock does") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  int sample = 0;
  double mhz = 1980;
  const auto run_with = [&](const std::function<double()>& next_mhz) {
    sample = 0;
    device.clock = [&] {
      const double now = std::exchange(mhz, next_mhz());
      return detail::DeviceClock{now, 1980, now < 1980 ? "power cap" : ""};
    };
    return simulate([&](Lap&) { device.launch(0.2 * 1980 / mhz); }, {.rounds = 12});
  };
  SECTION("the cap flickers") {
    const CellResult cell = run_with([&] { return ++sample % 3 == 0 ? 1700 : 1980; });
    CHECK(cell.samples_s.size() == 12);
    CHECK(mentions(cell.warnings, "limited (power cap), but to no less than 75% (3 of 12"));
    CHECK(cell.metric("gpu_power_limit") == 700);
  }
  SECTION("only the first round is clean") {
    const CellResult cell = run_with([] { return 1700; });
    CHECK(cell.samples_s.size() == 12);
    CHECK(cell.metric("gpu_clock") == 1700);
  }
  SECTION("the clock halves now and then") {
    const CellResult cell = run_with([&] { return ++sample % 3 == 0 ? 990 : 1980; });
    CHECK(cell.samples_s.size() == 9);
    CHECK(std::ranges::max(cell.samples_s) == Approx(0.2).epsilon(1e-3));
  }
}

TEST_CASE("a kernel that poisons the device is crashed, not merely failed") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  const CellResult cell = simulate([&](Lap&) { device.poisoned = true; });
  CHECK(cell.status == Status::crashed);
  CHECK_THAT(cell.reason, ContainsSubstring("illegal memory access"));
}

TEST_CASE("the CPU has neither events nor graphs") {
  Study study("cpu", {.timer = GENERATE(event_timer, graph_timer), .console = false});
  CHECK_THROWS_AS(study.pipeline([](const Workload&) {}).run(), InputError);
}

TEST_CASE("the self-test passes on an exact device, with or without a gap between kernels") {
  SimulatedDevice::fresh().kernel_gap = GENERATE(0.0, 2e-6);
  const std::vector<SelfTestCheck> checks =
      self_test({.device = SimulatedDevice::device(), .trials = 2});
  CHECK(checks.size() == 21);
  for (const SelfTestCheck& check : checks) {
    CAPTURE(check.name, check.expected, check.measured);
    CHECK(check.passed);
  }
}

TEST_CASE("the self-test fails a device whose floor is too high") {
  SimulatedDevice::fresh().kernel_gap = 2e-5;
  const std::vector<SelfTestCheck> checks =
      self_test({.device = SimulatedDevice::device(), .trials = 1});
  CHECK_FALSE(std::ranges::find(checks, "event timer: floor", &SelfTestCheck::name)->passed);
}

TEST_CASE("a self-test of no trials claims nothing about false alarms") {
  SimulatedDevice::fresh();
  for (const SelfTestCheck& check : self_test({.device = SimulatedDevice::device(), .trials = 0})) {
    CHECK_FALSE(check.name.starts_with("false alarms"));
  }
}

TEST_CASE("roofline: a cell is a share of the nearer ceiling, and is flagged above it") {
  struct Known : detail::Ceilings {
    using Ceilings::Ceilings;
    double bandwidth() override { return 1e9; }
    double matrix_rate(c10::ScalarType /*dtype*/) override { return 1e12; }
  } ceilings(detail::current_stream(at::kCPU));
  const auto share_of = [&](double flops, double bytes, double cached) {
    CellResult cell{.metrics = {{"flops_per_second", {flops}},
                                {"bytes_per_second", {bytes}},
                                {"bytes", {1e6}}}};
    detail::add_roofline(cell, ceilings, at::kFloat, cached);
    return std::tuple(cell.metric("roofline_share").value(), cell.notes["ceiling"],
                      cell.warnings.size());
  };
  CHECK(share_of(5e11, 1e8, 0) == std::tuple(50.0, "compute", 0));
  CHECK(share_of(1e11, 8e8, 0) == std::tuple(80.0, "memory", 0));
  CHECK(share_of(1e11, 3e9, 0) == std::tuple(300.0, "memory", 1));
  CHECK(share_of(1e11, 3e9, 2e6) == std::tuple(10.0, "compute", 0));
}

TEST_CASE("the recorder never waits, and its memory is bounded") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  Recorder recorder(
      "server",
      {.device = SimulatedDevice::device(), .max_samples = 4, .max_kinds = 1, .max_unfinished = 8});
  const auto request = [&](const char* kind, double seconds) {
    auto open = recorder.start(kind);
    open.lap().count("tokens", 10);
    const auto stage = open.lap().stage("forward");
    device.launch(seconds);
  };
  for (int i = 1; i <= 10; ++i) {
    request("chat", i);
  }
  CHECK(recorder.results().cells.empty());

  device.spin_host(Seconds(100));
  request("other", 0);
  const Results results = recorder.results();
  CHECK(device.waits == 0);
  REQUIRE(results.cells.size() == 1);
  const CellResult& cell = results.cells[0];
  CHECK(cell.rounds == std::vector<std::int64_t>{4, 5, 6, 7});
  CHECK(cell.metric("median_time").value() == Approx(6.5));
  CHECK(cell.metric("requests") == 8);
  CHECK(cell.metric("tokens") == 10);
  CHECK(cell.stages.at(0).name == "forward");
  CHECK(mentions(results.warnings, "3 requests were dropped"));
}

}  // namespace
}  // namespace torchlap::testing
