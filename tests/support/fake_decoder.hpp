#pragma once

#include "support/fake_runner.hpp"

namespace torchlap::detail {

/// A decoder of unlike layers on the fake clock. A run of "a" takes a second, a quarter of it in
/// prefill, and attention is a twentieth of each layer.
class FakeDecoder : public FakeRunner {
 public:
  static constexpr int kLayers = 6;
  static constexpr int kSteps = 8;

  /// What the kernel "b" adds, as shares of a run of "a".
  struct Costs {
    double prefill = 0;
    double decode = 0;
    double planning = 0;
    /// Paid by one decoding call in seven.
    double rare = 0;
    /// Paid by the run's last call.
    double last = 0;
    /// Paid by an operator that only "b" runs, straight after each decoding call.
    double copy = 0;
    /// Paid by the first long operator after each decoding call.
    double near = 0;
    /// Paid by a long operator in the middle of each decoding layer.
    double far = 0;
    /// Paid by the short work at the end of each decoding layer.
    double layer_end = 0;
    /// The same, in prefill.
    double after_prefill = 0;
    /// Paid by all the work between the calls alike.
    double everywhere = 0;
  };

  explicit FakeDecoder(Costs of_b, std::uint64_t seed = 0) : FakeRunner({}, seed), costs(of_b) {}

  Prepared prepare(const CellRequest& request) override {
    Prepared prepared = FakeRunner::prepare(request);
    prepared.cell.metrics["cold_time"] = {run_once(request.backend).seconds.back()};
    prepared.unpairable = request.backend == "apart" ? "it is apart" : "";
    return prepared;
  }

  std::vector<Sample> sample(const std::string& /*workload*/,
                             std::span<const Slot> slots) override {
    std::vector<Sample> samples;
    for (const Slot& slot : slots) {
      Timeline run = run_once(slot.backend);
      if (!slot.marked) {
        samples.push_back({.seconds = run.seconds.back()});
        continue;
      }
      if (!slot.marked->empty()) {
        const std::vector<double> all = std::exchange(run.seconds, {});
        for (const std::int64_t step : *slot.marked) {
          if (step < std::ssize(all)) {
            run.seconds.push_back(all[step]);
          }
        }
      }
      samples.push_back({.timeline = std::move(run)});
    }
    return samples;
  }

  Costs costs;
  /// Of the machine, at a time.
  std::function<double(double)> slowness = [](double) { return 1; };
  /// A further slowness of the calls alone, as when they are bound by something else than the rest.
  std::function<double(double)> slowness_of_calls = [](double) { return 1; };
  std::function<int()> steps = [] { return kSteps; };
  /// Whether "b" runs another operator than "a" in the middle of each layer.
  bool b_runs_other_operator = false;
  int runs = 0;

 private:
  void add(RunStep start, double seconds) {
    seconds *= slowness(clock) * (start <= kCallStart ? slowness_of_calls(clock) : 1);
    seconds *= noise == 0 ? 1 : std::exp(noise * std::normal_distribution()(random));
    clock += seconds;
    run_.steps.insert(run_.steps.end(), {start, start <= kCallStart ? kCallEnd : kOperatorEnd});
    run_.seconds.insert(run_.seconds.end(), {run_.seconds.back(), run_.seconds.back() + seconds});
  }

  void add_layer(int step, int layer, const Costs& extra, bool other_operator) {
    const bool prefill = step == 0;
    const double calls = prefill ? kLayers : kLayers * (kSteps - 1);
    const double own = (prefill ? 0.25 : 0.75) / calls * (layer % 2 == 0 ? 0.5 : 1.5);
    const double per_decode = prefill ? 0 : 1 / calls;
    add(kCallStart - (prefill ? 1 : 2),
        0.05 * own + (prefill ? extra.prefill : extra.decode) / calls +
            (step == 3 ? 7 * extra.rare * per_decode : 0) +
            (step == kSteps - 1 && layer == kLayers - 1 ? extra.last : 0));
    if (extra.copy > 0) {
      add(9, extra.copy * per_decode);
    }
    const double rest = own * (0.95 + extra.everywhere);
    add(1, 0.1 * rest + extra.near * per_decode);
    add(2, 0.02 * rest);
    add(1, 0.3 * rest);
    add(other_operator ? 8 : 1, 0.32 * rest + extra.far * per_decode);
    add(2, 0.02 * rest + (prefill ? extra.after_prefill : extra.layer_end) / calls);
    add(1, 0.24 * rest);
  }

  Timeline run_once(const std::string& backend) {
    ++runs;
    const Costs extra = backend == "b" ? costs : Costs();
    run_ = {.parts = {"planning", "prefill", "decode"}, .steps = {kCallEnd}, .seconds = {0}};
    for (int step = 0, last = steps(); step < last; ++step) {
      add(kCallStart, extra.planning / kSteps);
      for (int layer = 0; layer < kLayers; ++layer) {
        add_layer(step, layer, extra, backend == "b" && b_runs_other_operator);
      }
    }
    run_.steps.push_back(kCallEnd);
    run_.seconds.push_back(run_.seconds.back());
    return run_;
  }

  Timeline run_;
};

}  // namespace torchlap::detail
