#include "run/local_runner.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <torch/version.h>

#include "checks/loss.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "results/analysis.hpp"
#include "run/attempt.hpp"
#include "run/axes.hpp"
#include "run/identity.hpp"
#include "run/memory_limit.hpp"
#include "run/pairable.hpp"
#include "run/probes.hpp"
#include "run/shared_work.hpp"
#include "timing/math_mode.hpp"

namespace torchlap::detail {

LocalRunner::LocalRunner(StudyParts parts, std::function<void(std::int64_t)> heartbeat)
    : study_(std::move(parts)),
      heartbeat_(std::move(heartbeat)),
      timing_{.stream = study_.options.stream.value_or(current_stream(study_.options.device)),
              .dtype = *study_.options.dtype,
              .seed = study_.options.seed,
              .timer = study_.options.timer,
              .heartbeat =
                  [this] {
                    if (heartbeat_) {
                      heartbeat_(slot_);
                    }
                  }},
      ceilings_(timing_.stream) {
  if (!timing_.timer) {
    timing_.timer = device().is_cpu() ? host_timer : event_timer;
  }
  for (const Workload& workload : study_.workloads) {
    workloads_[full_name(workload)] = &workload;
  }
}

LocalRunner::~LocalRunner() {
  current_.reset();
  if (threads_before_) {
    at::set_num_threads(*threads_before_);
  }
}

Plan LocalRunner::describe() { return study_.plan(); }

Loaded LocalRunner::load() {
  const StudyOptions& options = study_.options;
  if (options.threads && *options.threads != at::get_num_threads()) {
    threads_before_ = at::get_num_threads();
    at::set_num_threads(*options.threads);
  }
  const c10::OptionalStreamGuard guard(device().is_cpu() ? std::nullopt
                                                         : std::optional(timing_.stream));
  DeviceOps& ops = ops_for(device());
  std::string timer_name;
  try {
    timer_name = timing_.timer({timing_.stream})->name();
  } catch (const Unsupported& error) {
    throw InputError(error.what());
  }
  const Seconds start = ops.now();
  try {
    pipelines_.load();
  } catch (const c10::Error& error) {
    throw Error("cannot load the pipeline: " + message_of(error));
  }
  if (study_.varies(kThreadsPart)) {
    timing_.threads = at::get_num_threads();
    threads_before_ = threads_before_.value_or(*timing_.threads);
  }
  // The profiler stays attached and slows all later work, which matters unless this is a worker.
  const bool counts_launches = device().is_cuda() && (heartbeat_ || options.count_launches);
  Loaded loaded{.seconds = (ops.now() - start).count(),
                .profiles = counts_launches || !options.trace_folder.empty()};

  if (options.cache == Cache::cold) {
    timing_.flush = ops.cache_flusher(device());
  }
  monitor_ = ops.monitor(device());
  loaded.environment = {{"libtorch", TORCH_VERSION},
                        {"device", device().str()},
                        {"device_name", ops.name(device())},
                        {"dtype", dtype_name(timing_.dtype)},
                        {"threads", at::get_num_threads()},
                        {"seed", static_cast<std::int64_t>(timing_.seed)},
                        {"timer", timer_name},
                        {"cache", timing_.flush ? "cold" : "warm"}};
  if (device().is_cuda()) {
    loaded.environment.update(math_mode());
  }
  loaded.environment.update(ops.versions()).update(study_.facts);
  loaded.identity = study_identity(study_, loaded.environment);
  require_only_cases_in(options.capture_cases);
  return loaded;
}

LocalRunner::Current& LocalRunner::enter(const std::string& workload) {
  if (study_.options.stop.stop_requested()) {
    throw Stopped();
  }
  const auto found = workloads_.find(workload);
  if (found == workloads_.end()) {
    throw InputError(fmt::format("the study has no workload '{}'", workload));
  }
  if (!current_ || &current_->workload != found->second) {
    current_.reset();
    current_.emplace(Current{.workload = *found->second,
                             .binder = {study_, pipelines_, timing_, *found->second},
                             .check = {study_, *found->second}});
  }
  return *current_;
}

void LocalRunner::release() {
  current_.reset();
  restore_threads();
}

void LocalRunner::restore_threads() const {
  if (timing_.threads) {
    use_threads(*timing_.threads);
  }
}

void LocalRunner::first_runs(BoundCell& cell, const CellRequest& request, Prepared& prepared) {
  CellResult& result = prepared.cell;
  result.metrics["cold_time"] = {cell.run_cold(current_->check.is_on()).count(), "s",
                                 Better::lower};
  require_valid_tolerance(cell.cell());
  prepared.batchable = cell.batchable();
  prepared.can_be_watched = !cell.is_one_call();
  if (!device().is_cpu()) {
    prepared.wants_hold =
        study_.options.remove_launch_gaps.value_or(false) && cell.timer().removes_launch_gaps();
    result.notes["launch_gaps"] = "kept";
  }
  std::ranges::copy(cell.slow_paths().warnings(), std::back_inserter(result.warnings));
  result.kernel = cell.selection() ? cell.kernel().name : "";
  current_->check.judge(cell, request.baseline_file, result);
  current_->binder.judge_overrides(cell, result);
  if (!current_->first.empty() && current_->check.is_on()) {
    judge_shared_work(cell, result);
  }
  prepared.unpairable.clear();
  if (!current_->first.empty()) {
    const BoundCell& baseline = *current_->cells.at(current_->first);
    prepared.unpairable = why_unpairable(baseline, cell);
    const TimedKinds kinds = calls_to_time(baseline, cell).kinds;
    if (kinds != TimedKinds{attention::detail::kAttentionKind}) {
      prepared.timed_calls = join({kinds.begin(), kinds.end()}, " and ");
    }
  }
  for (const auto& [name, text] : cell.log().notes()) {
    result.notes.try_emplace(name, text);
  }
}

void LocalRunner::judge_shared_work(BoundCell& cell, CellResult& result) {
  BoundCell& baseline = *current_->cells.at(current_->first);
  const auto binder_for = [&](const Workload& workload) {
    return CellBinder(study_, pipelines_, timing_, workload);
  };
  if (result.status == Status::ok &&
      remembers_prompts(cell, baseline, current_->workload, binder_for)) {
    throw WrongResult(
        "it remembers results: it does less work only on prompts that it has seen, which a "
        "benchmark repeats and real work does not");
  }
  // A backend that agrees with the baseline has not changed it by more than rounding.
  const bool may_change = result.status == Status::wrong || is_lossy(result);
  if (const auto change =
          may_change && !cell.is_one_call() ? change_in_baseline(baseline) : std::nullopt) {
    baseline.watch().disarm();
    current_->spoiled = fmt::format(
        "it cannot be compared: {} changed an input or a weight that the backends share",
        result.backend);
    for (const auto& [name, other] : current_->cells) {
      other->spoiled = other.get() == &baseline ? std::nullopt : current_->spoiled;
    }
    throw WrongResult(fmt::format(
        "it changed an input or a weight that the backends share: after it, in a run of {}, {}",
        current_->first, *change));
  }
}

Prepared LocalRunner::prepare(const CellRequest& request) {
  Prepared prepared = prepare_once(request);
  if (current_->binder.needs_copy_after_all(prepared.cell)) {
    prepared = prepare_once(request);
  }
  return prepared;
}

Prepared LocalRunner::prepare_once(const CellRequest& request) {
  Current& current = enter(request.workload);
  Backend backend = study_.backend_named(request.backend);
  if (!study_.options.capture_cases.empty() && &current.workload == study_.workloads.data() &&
      request.backend == study_.chosen.front().name) {
    write_file(study_.options.capture_cases, "");
  }
  if (!request.candidate) {
    current.candidates.clear();
  }
  Prepared prepared{.cell = {.workload = request.workload,
                             .backend = request.backend,
                             .params = Params(current.workload.params).update(backend.params)},
                    .wants_lead_in = !timing_.flush};
  if (request.configuration) {
    backend.params.update(backend.configurations.at(*request.configuration));
  } else if (!backend.configurations.empty()) {
    prepared.configurations = std::move(backend.configurations);
    return prepared;
  }

  CellResult& result = prepared.cell;
  result.status = Status::ok;
  std::unique_ptr<BoundCell> cell;
  const Attempt outcome = attempt(device(), current_->workload, request.backend, cell, [&] {
    if (current.spoiled) {
      throw Error(*current.spoiled);
    }
    std::optional<HostMemoryLimit> limit;
    if (device().is_cpu() && !current.workload.point.empty()) {
      limit.emplace();
    }
    current.binder.ask_for_copy_before_overrides(backend);
    current.binder.bind(std::move(backend), cell, result);
    first_runs(*cell, request, prepared);
  });
  if (outcome.status != Status::ok && result.status != Status::unused) {
    result.status = outcome.status;
    result.reason = outcome.reason;
  }
  if (result.status != Status::ok) {
    return prepared;
  }
  if (request.candidate) {
    current.candidates[request.configuration.value()] = std::move(cell);
  } else {
    current.cells[request.backend] = std::move(cell);
    current.first = current.first.empty() ? request.backend : current.first;
  }
  return prepared;
}

LeastTime LocalRunner::least_time() {
  return [this](at::ScalarType dtype, double operations, double bytes) {
    return std::max(operations / ceilings_.matrix_rate(dtype), bytes / ceilings_.bandwidth());
  };
}

std::vector<Sample> LocalRunner::sample(const std::string& workload, std::span<const Slot> slots) {
  Current& current = enter(workload);
  std::vector<Sample> samples(slots.size());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    slot_ = static_cast<std::int64_t>(i);
    Sample& sample = samples[i];
    const auto& cell = slots[i].candidate ? current.candidates.at(*slots[i].candidate)
                                          : current.cells.at(slots[i].backend);
    const Attempt outcome = attempt(device(), current_->workload, slots[i].backend, cell, [&] {
      if (const std::optional<MarkedSteps>& marked = slots[i].marked) {
        const TimedCalls timed =
            calls_to_time(*current.cells.at(current.first), *current.cells.at(slots[i].calls_of));
        cell->repeat_if_it_compiles(
            [&] { sample.timeline = cell->run_timing_calls(timed, *marked); });
      } else if (slots[i].watched) {
        cell->repeat_if_it_compiles([&] {
          sample.watched = cell->run_watched(study_.options.explain ? least_time() : nullptr);
        });
      } else {
        sample = cell->sample(slots[i]);
      }
    });
    sample.status = outcome.status;
    sample.reason = outcome.reason;
    if (monitor_ && slots[i].kept) {
      note_clock(monitor_->clock(), sample);
    }
  }
  return samples;
}

CellResult LocalRunner::probe(CellResult result) {
  Current& current = enter(result.workload);
  const auto& bound = current.cells.at(result.backend);
  const Attempt outcome = attempt(device(), current_->workload, result.backend, bound, [&] {
    probe_cell(*bound,
               {study_.options, current.workload, ceilings_, monitor_.get(),
                result.backend == current.first, current.check.is_on()},
               result);
  });
  if (outcome.status != Status::ok) {
    result.status =
        outcome.status == Status::wrong || outcome.out_of_memory ? outcome.status : Status::failed;
    result.reason = "after timing: " + outcome.reason;
  }
  return result;
}

CellResult LocalRunner::profile(CellResult result) {
  enter(result.workload);
  std::unique_ptr<BoundCell> cell;
  const Attempt outcome = attempt(device(), current_->workload, result.backend, cell, [&] {
    Backend backend = study_.backend_named(result.backend);
    // With the configuration that was chosen. A workload's own parameters are no built-in parts.
    for (const auto& item : result.params.items()) {
      if (Params::to_string(item.second).find(kHiddenValue) == std::string::npos &&
          (backend.params.contains(item.first) ||
           std::ranges::count(current_->workload.params.items(), item) == 0)) {
        backend.params.set(item.first, item.second);
      }
    }
    if (result.second_copy) {
      pipelines_.ask_for(current_->binder.dtype_of(backend));  // this may be a new worker
    }
    current_->binder.bind(std::move(backend), cell, result);
    const BoundCell::BackendScope backend_scope(*cell);
    probe_profile(*cell, study_.options.trace_folder, result);
  });
  if (outcome.status == Status::failed && !study_.options.trace_folder.empty()) {
    throw Error(
        fmt::format("cannot trace {} on {}: {}", result.backend, result.workload, outcome.reason));
  }
  if (outcome.status != Status::ok) {
    result.warnings.emplace_back("not profiled: " + outcome.reason, "not_profiled");
  }
  return result;
}

void LocalRunner::report(const Results& results) {
  for (const std::shared_ptr<Reporter>& reporter : study_.reporters) {
    reporter->begin(results);
    reporter->end(results);
  }
}

}  // namespace torchlap::detail
