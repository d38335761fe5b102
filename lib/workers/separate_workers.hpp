#pragma once

#include <functional>
#include <memory>

#include "schedule/schedule.hpp"
#include "workers/worker_runner.hpp"

namespace torchlap::detail {

/// A fresh process for each backend, again and again. Two processes of one binary can differ in
/// speed for as long as they live, so each launch is one observation.
class SeparateWorkers : public Placement {
 public:
  struct Options {
    std::vector<std::string> backends;
    std::function<std::unique_ptr<WorkerRunner>(const std::string& backend)> make_worker;
    /// The processes live together and take turns. Otherwise each ends before the next starts.
    bool side_by_side = false;
    std::int64_t max_launches = 1;
    /// Whether a comparison needs no more launches. By default, the usual stopping rule.
    std::function<bool(const Comparison&)> is_decided;
    /// Sees the cells after their first launch, which checks them, and may end some.
    std::function<void(std::span<CellResult>)> judge = [](std::span<CellResult>) {};
    /// For a run that cannot be resumed: report the launches that finished before a stop.
    bool keeps_partial_cells = false;
    /// Whether a comparison is to be explained, though the settings do not ask for that.
    std::function<bool(const Comparison&)> needs_explaining = [](const Comparison&) {
      return false;
    };
  };

  explicit SeparateWorkers(Options options) : options_(std::move(options)) {}

  Loaded load() override;
  void measure(std::span<CellResult> cells, const RoundsContext& context) override;
  void profile(CellResult& cell) override;
  bool paired() const override { return options_.side_by_side; }
  bool keeps_partial_cells() const override { return options_.keeps_partial_cells; }

 private:
  std::unique_ptr<WorkerRunner> fresh_worker(const std::string& backend);
  void launch(std::span<CellResult> cells, const RoundsContext& context, bool first);
  /// With one more launch, if that is wanted. `blank` are the cells as they were before the first.
  void explain(std::span<CellResult> cells, std::vector<CellResult> blank, RoundsContext context,
               const RoundsContext& of_study);
  bool is_decided(std::span<const CellResult> cells, std::int64_t planned) const;

  Options options_;
  /// The first backend's worker, loaded and not yet used.
  std::unique_ptr<WorkerRunner> spare_;
};

}  // namespace torchlap::detail
