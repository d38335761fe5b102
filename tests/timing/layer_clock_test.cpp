#include <ATen/record_function.h>

#include <catch2/matchers/catch_matchers_vector.hpp>
#include <thread>

#include "support/catch.hpp"
#include "support/simulated_device.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

TEST_CASE("a breakdown tells the device's time from the host's, and where the device idled") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  Study study("layers", {.device = SimulatedDevice::device(), .rounds = 2, .console = false});
  study.pipeline([&](const Workload&) {
    layer("slow_host", [&] {
      device.spin_host(Seconds(0.002));
      device.launch(1e-5);
    });
    layer("long_kernel", [&] { device.launch(0.006); });
    layer("hidden_host", [&] {  // the host's time passes while that kernel runs
      device.spin_host(Seconds(0.003));
      device.launch(0.002);
    });
  });
  const Results results = study.run();
  std::map<std::string, BreakdownRow> rows;
  for (const BreakdownRow& row : results.cells.at(0).breakdown) {
    rows[row.layer] = row;
  }
  const auto shares = [&](const char* layer) {
    const BreakdownRow& row = rows.at(layer);
    return std::vector{row.share, row.idle_share.value(), row.host_share.value()};
  };
  using Catch::Matchers::Approx;
  CHECK_THAT(shares("slow_host"), Approx(std::vector{0.2, 0.2, 0.2}).margin(0.005));
  CHECK_THAT(shares("long_kernel"), Approx(std::vector{0.6, 0.0, 0.0}).margin(0.005));
  CHECK_THAT(shares("hidden_host"), Approx(std::vector{0.2, 0.0, 0.3}).margin(0.005));
}

TEST_CASE("the device is not called idle while another thread launches its work") {
  SimulatedDevice& device = SimulatedDevice::fresh();
  Study study("backward", {.device = SimulatedDevice::device(), .rounds = 2, .console = false});
  study.pipeline([&](const Workload&) {
    layer("forward", [&] { device.launch(0.001); });
    layer("backward", [&] {
      std::thread([&] {
        RECORD_FUNCTION("test::backward", std::vector<c10::IValue>());
        device.launch(0.003);
        device.spin_host(Seconds(0.003));
        std::this_thread::sleep_for(Seconds(0.003));  // other threads are timed on the real clock
      }).join();
    });
  });
  const BreakdownRow row = study.run().cells.at(0).breakdown.at(0);
  CHECK(row.layer == "backward");
  CHECK(row.operators.at(0).name == "(while other threads work)");
  CHECK(row.operators.at(0).share > 0.7);
  CHECK(row.idle_share.value() < 0.005);
}

}  // namespace
}  // namespace torchlap::testing
