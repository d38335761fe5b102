#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "results/shards.hpp"
#include "schedule/rounds.hpp"

namespace torchlap::detail {

/// Which runner serves which cell. The isolation modes differ in this alone.
class Placement {
 public:
  virtual ~Placement() = default;

  virtual Loaded load() = 0;
  /// Ends every pending cell of one workload.
  virtual void measure(std::span<CellResult> cells, const RoundsContext& context) = 0;
  virtual void profile(CellResult& cell) = 0;
  virtual bool paired() const { return true; }
  /// Whether what `measure` has put into the cells is worth reporting if it is stopped midway.
  virtual bool keeps_partial_cells() const { return false; }
};

/// One runner holds every backend, and interleaves them.
class SharedRunner : public Placement {
 public:
  explicit SharedRunner(Runner& runner) : runner_(runner) {}

  Loaded load() override { return runner_.load(); }
  void measure(std::span<CellResult> cells, const RoundsContext& context) override {
    measure_cells(runner_, cells, context);
  }
  void profile(CellResult& cell) override { update_cell(cell, runner_, &Runner::profile); }

 private:
  Runner& runner_;
};

struct Schedule {
  std::vector<std::shared_ptr<Reporter>> reporters;
  std::function<bool()> stop_requested = [] { return false; };
  std::function<Seconds()> now = monotonic_now;
  /// Added to the environment that the runner reports, and replaces any keys that it shares.
  Params environment;
  /// Cells that an interrupted run finished.
  std::vector<CellResult> resumed;
  Shard shard;
  /// The interrupted run's identity, if it recorded one.
  Params resumed_identity;
  /// The dtype that the user asked for by name, or "".
  std::string requested_dtype;
  /// Called after the load, before any reporter begins. It refuses the run by throwing.
  std::function<void(const Results&)> approve = [](const Results&) {};
  bool compares_builds = false;
};

/// Measures a study and reports it. Throws what loading the pipeline throws, and InputError if the
/// resumed run did other work. Any later fault is in the results.
Results run_schedule(const Plan& plan, Placement& placement, const Schedule& schedule);

}  // namespace torchlap::detail
