#pragma once

#include <cmath>
#include <random>

#include "schedule/schedule.hpp"

namespace torchlap::detail {

/// Cells whose times come from a formula, on a clock that only they advance.
class FakeRunner : public Runner {
 public:
  explicit FakeRunner(std::function<double(const std::string&)> formula, std::uint64_t seed = 0)
      : time_of(std::move(formula)), random(seed) {
    plan.settings.seed = seed;
  }

  Plan describe() override { return plan; }
  Loaded load() override { return {}; }
  Prepared prepare(const CellRequest& request) override {
    return {{.workload = request.workload,
             .backend = request.backend,
             .status = request.backend == "absent" ? Status::skipped : Status::ok}};
  }
  std::vector<Sample> sample(const std::string& /*workload*/,
                             std::span<const Slot> slots) override {
    std::vector<Sample> samples;
    for (const Slot& slot : slots) {
      const double seconds =
          time_of(slot.backend) * std::exp(noise * std::normal_distribution()(random));
      clock += seconds * static_cast<double>(slot.calls);
      samples.push_back({.seconds = seconds, .throttled = slot.kept && throttled() ? "heat" : ""});
      previous = slot.backend;
    }
    last_round.assign(slots.begin(), slots.end());
    return samples;
  }
  CellResult probe(CellResult cell) override { return cell; }
  void release() override {}
  CellResult profile(CellResult cell) override { return cell; }
  void report(const Results& /*results*/) override {}

  Results run(Schedule schedule = {}) {
    SharedRunner placement(*this);
    schedule.now = [this] { return Seconds(clock); };
    return run_schedule(plan, placement, schedule);
  }

  Plan plan{.study = "fake", .backends = {{"a"}, {"b"}}, .workloads = {{"w"}}};
  std::function<double(const std::string&)> time_of;
  std::function<bool()> throttled = [] { return false; };
  std::mt19937_64 random;
  double noise = 0;
  double clock = 0;
  std::string previous;
  std::vector<Slot> last_round;
};

}  // namespace torchlap::detail
