#include "torchlap/gbench/gbench.hpp"

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/strings.hpp"
#include "gbench/call_totals.hpp"
#include "results/quality.hpp"
#include "run/local_runner.hpp"
#include "schedule/sample_log.hpp"
#include "schedule/tuning.hpp"

namespace torchlap::gbench {
namespace {

using torchlap::detail::LocalRunner;
using torchlap::detail::Plan;
using torchlap::detail::Prepared;
using torchlap::detail::Sample;
using torchlap::detail::SampleLog;
using torchlap::detail::Slot;

Seconds wall_time_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::steady_clock::now() - start;
}

/// Google Benchmark asks for the iterations whose manual time fills its minimum time, however long
/// the resets and cache flushes between them take. This is when enough of them have been run.
bool has_run_long_enough(const CallTotals& totals, std::int64_t iterations, Seconds wall) {
  constexpr std::int64_t kMinCalls = 10;
  constexpr Seconds kMinWallTime{0.1};
  constexpr double kMaxWallTimeRatio = 3;
  const Seconds asked_for(totals.mean_seconds() * static_cast<double>(iterations));
  return totals.calls() >= kMinCalls &&
         wall > std::max(kMinWallTime, kMaxWallTimeRatio * asked_for);
}

/// Google Benchmark calls a benchmark many times over. This keeps the model, and the current
/// workload's cells, from one call to the next.
class RegisteredStudy {
 public:
  explicit RegisteredStudy(const Study& study)
      : runner_(study.parts()), plan_(runner_.describe()) {}

  const Plan& plan() const { return plan_; }

  void run(benchmark::State& state, const std::string& workload, const std::string& backend) {
    try {
      const Ready& ready = prepare(workload, backend);
      const bool is_judged = ready.cell.status == Status::ok &&
                             (backend != plan_.backends.front().name || ready.cell.differs);
      const std::string loss =
          is_judged ? torchlap::detail::why_too_lossy(ready.cell, plan_.settings.quality) : "";
      if (!loss.empty()) {
        state.SkipWithMessage("too_lossy: " + loss);
      } else if (ready.cell.status == Status::ok) {
        // A search for the number of iterations starts from 1. A number that was given is kept.
        time(state, ready,
             first_iterations_.try_emplace({workload, backend}, state.max_iterations)
                     .first->second == 1);
      } else if (ready.cell.status == Status::skipped &&
                 std::ranges::count(plan_.settings.require, backend) == 0) {
        state.SkipWithMessage(ready.cell.reason);
      } else {
        state.SkipWithError(fmt::format("{}: {}", to_string(ready.cell.status), ready.cell.reason));
      }
    } catch (const std::exception& error) {
      workload_.reset();
      state.SkipWithError(error.what());
    }
    runner_.restore_threads();  // other benchmarks run in between
  }

 private:
  struct Ready {
    CellResult cell;
    /// Calls in one sample.
    std::int64_t batch = 1;
    /// Its calls are short, and the study asks to time such calls without their launch gaps.
    bool wants_hold = false;
  };

  const Ready& prepare(const std::string& workload, const std::string& backend) {
    if (!loaded_) {
      runner_.load();
      loaded_ = true;
    }
    if (workload_ != workload) {
      runner_.release();
      cells_.clear();
      workload_ = workload;
      // The baseline's outputs are needed even when a filter leaves it out.
      const Ready& baseline = prepare_once(workload, plan_.backends.front().name);
      holds_ = baseline.wants_hold && std::ranges::all_of(plan_.backends, [&](const auto& other) {
                 return allows_hold(prepare_once(workload, other.name));
               });
    }
    return prepare_once(workload, backend);
  }

  const Ready& prepare_once(const std::string& workload, const std::string& backend) {
    constexpr double kBatchSeconds = 0.002;
    if (!cells_.contains(backend)) {
      const Prepared prepared =
          torchlap::detail::tune_and_prepare(runner_, {workload, backend}, plan_.settings);
      Ready ready{prepared.cell};
      if (ready.cell.status == Status::ok) {
        const Slot one{backend};
        const auto start = std::chrono::steady_clock::now();
        const double timed = runner_.sample(workload, {&one, 1}).front().seconds;
        const double each = prepared.batchable ? timed : wall_time_since(start).count();
        ready.batch = static_cast<std::int64_t>(std::ceil(kBatchSeconds / std::max(each, 1e-8)));
        ready.wants_hold = prepared.wants_hold && timed < kBatchSeconds;
      }
      cells_[backend] = std::move(ready);
    }
    return cells_[backend];
  }

  /// A row cannot be taken back, so every backend is tried before any is timed without its gaps.
  bool allows_hold(const Ready& ready) {
    constexpr std::size_t kTries = 3;  // the timer needs so many to be sure of a side stream
    if (ready.cell.status != Status::ok) {
      return true;
    }
    const std::vector<Slot> slots(
        kTries, Slot{.backend = ready.cell.backend, .calls = ready.batch, .short_calls = true});
    return std::ranges::none_of(runner_.sample(ready.cell.workload, slots), &Sample::hold_failed);
  }

  void time(benchmark::State& state, const Ready& ready, bool may_stop_early) {
    SampleLog log;
    CallTotals totals;
    Slot slot{.backend = ready.cell.backend, .kept = true, .short_calls = holds_};
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t left = state.max_iterations;; left -= slot.calls) {
      const bool enough = may_stop_early &&
                          has_run_long_enough(totals, state.max_iterations, wall_time_since(start));
      slot.calls = std::max<std::int64_t>(1, enough ? left : std::min(left, ready.batch));
      if (!state.KeepRunningBatch(slot.calls)) {
        break;
      }
      if (enough) {
        state.SetIterationTime(totals.mean_seconds() * static_cast<double>(slot.calls));
        continue;
      }
      const Sample sample = runner_.sample(ready.cell.workload, {&slot, 1}).front();
      if (sample.status != Status::ok) {
        state.SkipWithError(sample.reason);
        return;
      }
      if (sample.hold_failed) {
        state.SkipWithError("the stream could no longer be held; turn remove_launch_gaps off");
        return;
      }
      state.SetIterationTime(sample.seconds * static_cast<double>(slot.calls));
      log.add(sample, 0);
      totals.add(sample, slot.calls);
    }
    report(state, log, totals);
    if (holds_) {
      state.counters["launch_gaps_removed"] = 1;
    }
  }

  static void report(benchmark::State& state, const SampleLog& log, const CallTotals& totals) {
    CellResult result;
    log.summarise(result);
    for (const auto& [name, metric] : result.metrics) {
      if (!name.ends_with("_time") || metric.unit != "s") {
        state.counters[name] = metric.value;
      }
    }
    for (const auto& [name, mean] : totals.means()) {
      state.counters[name] = mean;
    }
    state.counters["timed_calls"] = static_cast<double>(totals.calls());
    std::vector<std::string> label;
    if (totals.calls() < state.max_iterations) {
      label.emplace_back("only timed_calls of the iterations ran: the work between them is slow");
    }
    if (!result.warnings.empty()) {
      label.push_back(result.warnings.front());
    }
    state.SetLabel(torchlap::detail::join(label, "; "));
  }

  LocalRunner runner_;
  Plan plan_;
  bool loaded_ = false;
  std::optional<std::string> workload_;
  std::map<std::string, Ready> cells_;
  /// Whether every backend of the current workload is timed without its launch gaps.
  bool holds_ = false;
  /// By workload and backend.
  std::map<std::pair<std::string, std::string>, std::int64_t> first_iterations_;
};

void register_cells(const Study& study, bool name_cells) {
  const auto shared = std::make_shared<RegisteredStudy>(study);
  const Plan& plan = shared->plan();
  for (const auto& workload : plan.workloads) {
    for (const auto& backend : plan.backends) {
      const std::string name =
          name_cells ? fmt::format("{}/{}/{}", plan.study, workload.name, backend.name)
                     : plan.study;
      benchmark::RegisterBenchmark(name, [shared, w = workload.name,
                                          b = backend.name](benchmark::State& state) {
        shared->run(state, w, b);
      })->UseManualTime();
    }
  }
}

}  // namespace

void register_study(const Study& study) { register_cells(study, true); }

void register_study(const StudyFactory& make_study) {
  Options options;
  options.device = parse_device("auto");
  options.dtype = default_dtype(options.device);
  register_study(make_study(options));
}

void detail::register_only_cell(const Study& study) { register_cells(study, false); }

}  // namespace torchlap::gbench
