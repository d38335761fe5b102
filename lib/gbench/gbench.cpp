#include "torchlap/gbench/gbench.hpp"

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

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
      if (ready.cell.status == Status::ok) {
        time(state, ready);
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
  }

 private:
  struct Ready {
    CellResult cell;
    /// Calls in one sample.
    std::int64_t batch = 1;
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
      short_calls_ = baseline.batch > 1;
    }
    return prepare_once(workload, backend);
  }

  const Ready& prepare_once(const std::string& workload, const std::string& backend) {
    constexpr double kBatchSeconds = 0.002;
    if (!cells_.contains(backend)) {
      Ready ready{
          torchlap::detail::tune_and_prepare(runner_, {workload, backend}, plan_.settings).cell};
      if (ready.cell.status == Status::ok) {
        const Slot one{backend};
        ready.batch = static_cast<std::int64_t>(std::ceil(
            kBatchSeconds / std::max(runner_.sample(workload, {&one, 1}).front().seconds, 1e-8)));
      }
      cells_[backend] = std::move(ready);
    }
    return cells_[backend];
  }

  void time(benchmark::State& state, const Ready& ready) {
    SampleLog log;
    Slot slot{.backend = ready.cell.backend, .kept = true, .short_calls = short_calls_};
    for (std::int64_t done = 0;; done += slot.calls) {
      slot.calls = std::clamp<std::int64_t>(state.max_iterations - done, 1, ready.batch);
      if (!state.KeepRunningBatch(slot.calls)) {
        break;
      }
      const Sample sample = runner_.sample(ready.cell.workload, {&slot, 1}).front();
      if (sample.status != Status::ok) {
        state.SkipWithError(sample.reason);
        return;
      }
      state.SetIterationTime(sample.seconds * static_cast<double>(slot.calls));
      log.add(sample, 0);
    }
    CellResult result;
    log.summarise(result);
    for (const auto& [name, metric] : result.metrics) {
      if (!name.ends_with("_time") || name == "host_time" || metric.unit != "s") {
        state.counters[name] = metric.value;
      }
    }
    for (const StageTime& stage : result.stages) {
      state.counters[stage.name + "_seconds"] = stage.seconds;
    }
    if (!result.warnings.empty()) {
      state.SetLabel(result.warnings.front());
    }
  }

  LocalRunner runner_;
  Plan plan_;
  bool loaded_ = false;
  std::optional<std::string> workload_;
  std::map<std::string, Ready> cells_;
  bool short_calls_ = false;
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
