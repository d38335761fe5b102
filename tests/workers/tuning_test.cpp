#include "support/catch.hpp"
#include "support/fake_runner.hpp"
#include "workers/protocol.hpp"

namespace torchlap::detail {
namespace {

/// The backend "b" has three configurations, which take as many milliseconds as their tile.
class TunableRunner : public FakeRunner {
 public:
  static constexpr std::array kTiles{30, 10, 20};

  TunableRunner() : FakeRunner([](const std::string&) { return 0.04; }) {
    plan.settings.rounds = 3;
  }

  Prepared prepare(const CellRequest& request) override {
    Prepared prepared = FakeRunner::prepare(request);
    if (request.backend == "b" && !request.configuration) {
      prepared.cell.status = Status::pending;
      for (const int tile : kTiles) {
        prepared.configurations.push_back({{"tile", tile}});
      }
    } else if (request.backend == "b" && !request.candidate) {
      chosen = request.configuration;
    }
    return prepared;
  }

  std::vector<Sample> sample(const std::string& workload, std::span<const Slot> slots) override {
    std::vector<Sample> samples = FakeRunner::sample(workload, slots);
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (slots[i].backend == "b") {
        samples[i].seconds =
            1e-3 * kTiles.at(slots[i].candidate ? *slots[i].candidate : chosen.value());
      }
    }
    return samples;
  }

  std::optional<std::int64_t> chosen;
};

struct TunableWorker : RemoteRunner {
  Json exchange(const Json& request) override {
    ++requests[request.at("op").get<std::string>()];
    return Json::parse(reply_to([&]() -> Runner& { return runner; }, request).dump());
  }

  TunableRunner runner;
  std::map<std::string, int> requests;
};

TEST_CASE("the parent tunes a backend that runs in a worker") {
  TunableWorker worker;
  SharedRunner placement(worker);
  const Results results = run_schedule(worker.describe(), placement,
                                       {.now = [&] { return Seconds(worker.runner.clock); }});
  CHECK(results.cell("w", "b").notes.at("configuration") == "tile=10");
  CHECK(results.cell("w", "b").samples_s == std::vector(3, 0.01));
  CHECK(worker.requests["prepare"] == 6);
}

}  // namespace
}  // namespace torchlap::detail
