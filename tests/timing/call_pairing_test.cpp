#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/core/StreamGuard.h>

#include <random>
#include <thread>

#include "support/catch.hpp"
#include "support/simulated_device.hpp"
#include "support/warnings.hpp"
#include "torchlap/attention/scope.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

/// A model whose tensors are one number each, and whose time is all on the simulated device.
class SimulatedModel {
 public:
  static constexpr int kLayers = 8;

  /// Its kernel calls `on_call`, and `on_plan` for each plan.
  static Backend backend(
      const std::string& name, const std::function<void()>& on_call,
      const std::function<void()>& on_plan = [] {}) {
    const auto plan = [=](const attention::Problem&) -> attention::Attend {
      on_plan();
      return [=](const at::Tensor& q, const at::Tensor&, const at::Tensor&) {
        on_call();
        return q;
      };
    };
    return {.name = name, .attention = attention::Kernel{name, plan}};
  }

  attention::Attend plan() const {
    return attention::plan({.q_length = 1, .kv_length = 1, .head_dim = 1});
  }
  void attend(const attention::Attend& planned) const { planned(one, one, one); }

  /// The rest of a layer is so many operators.
  static constexpr int kOperators = 6;
  static void as_operator(const std::function<void()>& work) {
    RECORD_FUNCTION("simulated::operator", c10::ArrayRef<const c10::IValue>());
    work();
  }

  void run() const {
    for (int step = 0; step < steps; ++step) {
      const attention::Attend planned = plan();
      for (int layer = 0; layer < kLayers; ++layer) {
        attend(planned);
        for (int i = 0; i < kOperators; ++i) {
          as_operator([&] { one_operator(layer); });
        }
      }
    }
  }

  Results compare(Backend a, Backend b, StudyOptions options = {.pairing = Pairing::calls},
                  const std::function<void()>& instead = {}) const {
    options.device = SimulatedDevice::device();
    options.check = options.console = false;
    return Study("simulated", options)
        .pipeline([&](const Workload&) { instead ? instead() : run(); })
        .backend(std::move(a))
        .backend(std::move(b))
        .run();
  }

  SimulatedDevice& device = SimulatedDevice::fresh();
  int steps = 12;
  at::Tensor one = at::ones({1, 1, 1, 1});
  std::function<void(int)> one_operator = [&device = device](int layer) {
    device.launch((layer % 2 == 0 ? 1e-3 : 3e-3) / kOperators);
  };
};

bool holds(const Interval& interval, double truth) {
  return interval.low.value_or(0) <= truth * (1 + 1e-6) &&
         truth <= interval.high.value_or(9) * (1 + 1e-6);
}

TEST_CASE("calls are paired with events, and a run never waits for the device") {
  SimulatedModel model;
  const auto taking = [&](const char* name, double seconds) {
    return SimulatedModel::backend(name, [&model, seconds] { model.device.launch(seconds); });
  };
  const Results results =
      model.compare(taking("a", 2e-4), taking("b", 3e-4),
                    {.timer = GENERATE(host_timer, event_timer), .pairing = Pairing::calls}, [&] {
                      const int waits = model.device.waits;
                      model.run();
                      CHECK(model.device.waits == waits);
                    });
  const Comparison& comparison = results.comparisons.at(0);
  CHECK(comparison.pairing == Pairing::calls);
  CHECK(comparison.speedup == Approx(2.2 / 2.3).epsilon(1e-4));
  CHECK(results.cells[1].metric("median_time").value() == Approx(96 * 2.3e-3).epsilon(1e-3));
}

TEST_CASE("on a device whose speed drifts and is halved in bursts, the interval holds the truth") {
  const double extra = GENERATE(0.0, 0.03);
  int covered = 0;
  int right = 0;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    SimulatedModel model;
    std::mt19937_64 random(seed);
    auto queued = static_cast<double>(seed);
    const auto launch = [&](double seconds) {
      seconds *= (std::fmod(queued, 0.37) < 0.17 ? 2 : 1) * (1 + 0.3 * std::sin(0.3 * queued)) *
                 std::lognormal_distribution(0.0, 0.03)(random);
      queued += seconds;
      model.device.launch(seconds);
    };
    model.one_operator = [&](int /*layer*/) { launch(1.9e-3 / SimulatedModel::kOperators); };
    const Comparison comparison =
        model
            .compare(SimulatedModel::backend("a", [&] { launch(1e-4); }),
                     SimulatedModel::backend("b", [&] { launch(1e-4 + extra * 2e-3); }),
                     {.seed = seed, .pairing = Pairing::calls})
            .comparisons.at(0);
    covered += holds(comparison.interval, 1 / (1 + extra)) ? 1 : 0;
    right += comparison.verdict == (extra == 0 ? Verdict::same : Verdict::slower) ? 1 : 0;
  }
  CAPTURE(extra);
  CHECK(covered >= 19);
  CHECK(right >= 18);
}

TEST_CASE("on a launch-bound host, the interval holds what whole runs take") {
  struct Case {
    double device_s;
    int launches;
    double plan_s;
  };
  // A faster kernel that gains nothing; more launches; a slower plan; a kernel whose extra time the
  // device makes up for during most of the layer; and one so slow that it keeps the device busy.
  const Case b = GENERATE(Case{5e-6, 1, 0}, Case{1e-6, 4, 0}, Case{1e-5, 1, 1e-4}, Case{2e-4, 1, 0},
                          Case{4e-4, 1, 0});
  constexpr double kOperators = SimulatedModel::kOperators;
  int covered = 0;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    SimulatedModel model;
    std::mt19937_64 random(seed);
    model.steps = 6;  // with more, the marks fill the simulated queue, and the host waits for it
    model.one_operator = [&](int /*layer*/) {
      model.device.spin_host(Seconds(std::uniform_real_distribution(3e-5, 6e-5)(random)));
      model.device.launch(1e-5);
    };
    const Results results =
        model.compare(SimulatedModel::backend("a", [&] { model.device.launch(1e-5); }),
                      SimulatedModel::backend(
                          "b",
                          [&] {
                            for (int i = 0; i < b.launches; ++i) {
                              model.device.launch(b.device_s);
                            }
                          },
                          [&] { model.device.spin_host(Seconds(b.plan_s)); }),
                      {.budget = Seconds(0.6), .seed = seed, .pairing = Pairing::calls});
    const double host = 5e-6 + kOperators * 5e-5;
    const double truth = host / std::max(host + 5e-6 * (b.launches - 1) + b.plan_s / 8,
                                         b.device_s + kOperators * 1e-5);
    CHECK(results.comparisons.at(0).pairing == Pairing::calls);
    covered += holds(results.comparisons.at(0).interval, truth) ? 1 : 0;
  }
  CAPTURE(b.device_s, b.launches, b.plan_s);
  CHECK(covered >= 19);
}

TEST_CASE("a plan that the pipeline keeps is no part of a run's time") {
  class Kept : public Pipeline {
   public:
    explicit Kept(const SimulatedModel& model) : model_(model) {}
    std::unique_ptr<Trial> bind(const Cell& /*cell*/) override {
      struct Layers : Trial {
        explicit Layers(const SimulatedModel& of) : model(of), planned(of.plan()) {}
        Outputs run(Lap& /*lap*/) override {
          for (int layer = 0; layer < 40; ++layer) {
            model.attend(planned);
          }
          return {};
        }
        const SimulatedModel& model;
        attention::Attend planned;
      };
      return std::make_unique<Layers>(model_);
    }

   private:
    const SimulatedModel& model_;
  };
  SimulatedModel model;
  const Results results =
      Study("kept", {.device = SimulatedDevice::device(),
                     .check = false,
                     .console = false,
                     .pairing = Pairing::calls})
          .pipeline(std::make_shared<Kept>(model))
          .backend(SimulatedModel::backend("a", [&] { model.device.launch(2e-3); }))
          .backend(SimulatedModel::backend(
              "b", [&] { model.device.launch(1e-3); }, [&] { model.device.launch(1); }))
          .run();
  CHECK(results.comparisons.at(0).pairing == Pairing::calls);
  CHECK(results.comparisons.at(0).speedup == Approx(2).epsilon(1e-3));
}

TEST_CASE("where calls cannot be paired, whole runs are, and the cell says why") {
  SimulatedModel model;
  const Backend a = SimulatedModel::backend("a", [&] { model.device.launch(1e-3); });
  Backend b = SimulatedModel::backend("b", [&] { model.device.launch(2e-3); });
  StudyOptions options{.rounds = 8, .pairing = Pairing::calls};
  std::function<void()> run;
  std::string why;
  std::map<attention::Selection, std::unique_ptr<Graph>> graphs;
  SECTION("another setting") {
    b.overrides.emplace_back([](const OverrideContext&) { return nullptr; });
    why = "more than its attention kernel";
  }
  SECTION("the graph timer") {
    options.timer = graph_timer;
    why = "host and event timers";
  }
  SECTION("a graph of the pipeline's own") {
    run = [&] {
      model.run();
      std::unique_ptr<Graph>& graph = graphs[attention::current_selection()];
      if (!graph) {
        graph = capture_graph(SimulatedDevice::device(), [&] { model.run(); });
      }
      graph->replay();
    };
    why = "from a graph";
  }
  SECTION("one call") {
    run = [&] { model.attend(model.plan()); };
    why = "fewer than two";
  }
  SECTION("a cache laid out for the kernel") {
    b.attention->layouts.push_back(attention::Layout::paged);
    run = [&] {
      attention::current_layouts();
      model.run();
    };
    why = "lays its tensors out";
  }
  SECTION("another thread") {
    run = [&] {
      std::jthread([&, selection = attention::current_selection()] {
        const attention::Scope scope(selection);
        model.run();
      }).join();
    };
    why = "other threads or streams";
  }
  SECTION("another stream") {
    run = [&] {
      const c10::StreamGuard side(SimulatedDevice::stream(3));
      model.run();
    };
    why = "other threads or streams";
  }
  const Results results = model.compare(a, b, options, run);
  CAPTURE(results.cells[1].warnings, results.cells[1].reason);
  CHECK(results.comparisons.at(0).pairing == Pairing::runs);
  CHECK(results.comparisons.at(0).verdict == Verdict::slower);
  CHECK(mentions(results.cells[1].warnings, why));
}

}  // namespace
}  // namespace torchlap::testing
