#pragma once

#include <c10/core/StreamGuard.h>

#include <map>
#include <memory>
#include <typeindex>

#include <list>
#include "attention/choice.hpp"
#include "calls/layer_clock.hpp"
#include "calls/observer.hpp"
#include "calls/timed_run.hpp"
#include "checks/output_watch.hpp"
#include "run/builtin_parts.hpp"
#include "run/cell_swaps.hpp"
#include "run/shared_state.hpp"
#include "run/slow_paths.hpp"
#include "run/switches.hpp"
#include "schedule/runner.hpp"
#include "timing/lap_log.hpp"
#include "torchlap/run/study.hpp"

namespace torchlap::detail {

/// A trial that is nothing but one call of a kernel, which so has all of its time.
class OneCallTrial : public Trial {
 public:
  /// Null if the call is attention, which goes through the backend's kernel.
  virtual Swap* own_swap() { return nullptr; }
  /// The tensors that the call reads, which the workload's other backends share.
  virtual Tensors inputs() const = 0;
};

/// How and where a study's cells run, with every default filled in.
struct TimingSetup {
  c10::Stream stream;
  at::ScalarType dtype;
  std::uint64_t seed;
  TimerFactory timer;
  /// Set when the cache is to be cold.
  std::function<void()> flush;
  /// Called before every step that `--timeout` limits.
  std::function<void()> heartbeat;
  /// Where cells differ in their threads, those of a cell that does not say.
  std::optional<int> threads{};

  at::Device device() const { return stream.device(); }
};

/// The calls that the rounds of one comparison time.
struct TimedCalls {
  TimedKinds kinds;
  /// The swaps of both sides.
  Replacements swaps;
};

/// A trial with its backend, its timer and its lap.
class BoundCell {
 public:
  /// While it lives, the study's stream and the cell's backend are in force on this thread.
  class BackendScope {
   public:
    /// `sites` stand in for the cell's own.
    explicit BackendScope(const BoundCell& cell, const std::shared_ptr<Sites>& sites = nullptr,
                          bool is_sample = false);
    BackendScope(const BackendScope&) = delete;
    BackendScope& operator=(const BackendScope&) = delete;
    ~BackendScope();

   private:
    void undo_overrides();

    const BoundCell& cell_;
    c10::OptionalStreamGuard stream_;
    /// Before and after the backend's own overrides, which begin at this place of `overrides_`.
    Switches before_;
    Switches applied_;
    std::size_t first_own_ = 0;
    std::vector<std::shared_ptr<void>> overrides_;
    std::optional<InstalledSites> sites_;
    std::optional<attention::Scope> attention_;
  };

  BoundCell(const TimingSetup& timing, Backend backend, const Workload& workload,
            SharedState& shared);

  void bind(Pipeline& pipeline);
  /// The first call, by the host's clock. The watch keeps its outputs if a check is to follow.
  Seconds run_cold(bool before_check);
  /// Throws WrongResult if the watch finds a fault.
  Sample sample(const Slot& slot);
  /// One run, which is no sample, with the time at the `marked` steps. Throws Unsupported if its
  /// calls cannot be timed one by one.
  Timeline run_timing_calls(const TimedCalls& timed, const MarkedSteps& marked);
  /// One run, which is no sample, whose layers and operators are timed.
  WatchedRun run_watched(const LeastTime& least_time);
  /// Does `work` until nothing is compiled during it, and returns whether that took a second try.
  bool repeat_if_it_compiles(const std::function<void()>& work);
  /// While the result lives, the trial runs no compiled code.
  std::shared_ptr<void> without_compiling();

  /// Resets the trial, then has `around` call a function that runs it once, untimed. The backend
  /// must be in force.
  Outputs run_untimed(const Around& around = {}, bool checking = false,
                      LapLog::Stages stages = LapLog::Stages::timed);

  const Cell& cell() const { return cell_; }
  const TimingSetup& timing() const { return timing_; }
  const BuiltInParts& parts() const { return parts_; }
  /// The coarsest of the cell's dtype, its autocast's and the precision of its checked run.
  at::ScalarType precision() const {
    return coarser(coarser(cell_.dtype, parts_.autocast), checked_precision).value();
  }
  Trial& trial() { return *trial_; }
  Lap& lap() { return lap_; }
  const LapLog& log() const { return log_; }
  OutputWatch& watch() { return watch_; }
  /// Why the outputs of a run after the checked one are wrong, or nothing.
  std::optional<std::string> fault_in(const Outputs& outputs, bool seeded = false) const {
    return log_.outputs_vary() ? std::nullopt : watch_.fault_in(outputs, precision(), seeded);
  }
  /// Null if the backend has no attention kernel.
  const attention::Selection& selection() const { return selection_; }
  /// That of a sweep's case, or else the attention kernel's, or null.
  Swap* kernel_swap() const;
  /// The swaps of a model's operators, layers and modules.
  const std::vector<std::shared_ptr<Site>>& sites() const { return sites_->all; }
  /// Both of those: where the calls go that are held against a reference.
  std::vector<Swap*> swaps() const;
  /// Whether the trial is a OneCallTrial.
  bool is_one_call() const { return dynamic_cast<const OneCallTrial*>(trial_.get()) != nullptr; }
  /// Its attention kernel, or `native` if it names none.
  const attention::Kernel& kernel() const;
  /// In the latest untimed run. Only a backend with a kernel counts them.
  std::int64_t attention_calls() const { return attention_calls_; }
  /// Whether binding or the cold run recorded an attention call into a graph.
  bool recorded_attention() const { return recorded_attention_; }
  /// Of the cold run.
  const SlowPaths& slow_paths() const { return slow_paths_; }
  const Timer& timer() const { return *timer_; }
  bool batchable() const { return !trial_->needs_reset() && !timing_.flush; }
  /// The switches of libtorch that an override left changed, and that were then put back.
  const std::vector<std::string>& switches_left() const { return switches_left_; }
  /// What binding left allocated, with the shared state that it uses.
  std::int64_t held_bytes() const { return held_bytes_; }

  /// The outermost operators of the checked run. It is 0 where compiled code hides them.
  std::int64_t checked_operators = 0;
  bool has_compiled_code = false;
  std::optional<at::ScalarType> checked_precision;
  /// Why no sample of it can be trusted, which then fails the cell.
  std::optional<std::string> spoiled;

 private:
  Outputs run_trial();
  Sample sample_once(const Slot& slot);
  /// Leaves the last call's outputs in `outputs_`.
  Timing time_batch(std::int64_t calls);
  void make_timer(bool holds);
  /// Whether a held time is too far below the unheld one for launch gaps to be all that it lacks.
  bool escaped_hold(double seconds);

  const TimingSetup& timing_;
  Backend backend_;
  BuiltInParts parts_;
  Cell cell_;
  attention::Selection selection_;
  std::shared_ptr<Sites> sites_ = std::make_shared<Sites>();
  LapLog log_;
  Lap lap_;
  std::unique_ptr<Trial> trial_;
  std::unique_ptr<Timer> timer_;
  bool timer_holds_ = false;
  /// The least time of a call so far with its launch gaps, until one without has been held to it.
  std::optional<double> unheld_seconds_;
  std::optional<WatchCosts> watch_costs_;
  /// Until two watched runs in a row have shown that it does not.
  bool may_use_other_threads_ = true;
  SlowPaths slow_paths_;
  /// Until the end of the cold run.
  std::list<ObservedSwap> first_calls_;
  Outputs outputs_;
  OutputWatch watch_;
  std::int64_t held_bytes_ = 0;
  std::int64_t attention_calls_ = 0;
  std::atomic<bool> recorded_attention_ = false;
  bool replaying_ = false;
  mutable std::vector<std::string> switches_left_;
};

}  // namespace torchlap::detail
