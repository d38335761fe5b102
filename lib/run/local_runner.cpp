#include "run/local_runner.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/version.h>

#include "checks/fingerprints.hpp"
#include "checks/loss.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "run/axes.hpp"
#include "run/identity.hpp"
#include "run/memory_limit.hpp"
#include "run/override_effects.hpp"
#include "run/pairable.hpp"
#include "run/part_effects.hpp"
#include "run/probes.hpp"
#include "run/seeded_defaults.hpp"
#include "timing/math_mode.hpp"

namespace torchlap::detail {
namespace {

std::string message_of(const std::exception& error) {
  const auto* from_libtorch = dynamic_cast<const c10::Error*>(&error);
  return std::string(
      trim(from_libtorch != nullptr ? from_libtorch->what_without_backtrace() : error.what()));
}

void require_environment(const Backend& backend) {
  for (const auto& [name, value] : backend.environment) {
    if (environment_variable(name.c_str()) != value) {
      throw Unsupported(
          fmt::format("it sets {} before libtorch starts, which needs --isolate backend", name));
    }
  }
}

at::ScalarType float_type_of(const Outputs& outputs, at::ScalarType fallback) {
  for (const auto& [name, tensor] : outputs) {
    if (tensor.defined() && tensor.is_floating_point()) {
      return tensor.scalar_type();
    }
  }
  return fallback;
}

}  // namespace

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
  for (const Backend& backend : study_.chosen) {
    backends_[backend.name] = backend;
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
    current_.emplace(
        Current{.workload = *found->second, .check = {study_, backends_, *found->second}});
  }
  return *current_;
}

const Backend& LocalRunner::backend_named(const std::string& name) const {
  const auto found = backends_.find(name);
  if (found == backends_.end()) {
    throw InputError(fmt::format("the study has no backend '{}'", name));
  }
  return found->second;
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

LocalRunner::Outcome LocalRunner::attempt(const std::string& backend,
                                          const std::unique_ptr<BoundCell>& cell,
                                          const std::function<void()>& work) {
  Outcome outcome;
  try {
    work();
    return outcome;
  } catch (const ProcessLost& lost) {
    throw ProcessLost(lost.status, lost.what(), backend, lost.killed);
  } catch (const Stopped&) {
    throw;
  } catch (const Unsupported& error) {
    outcome = {Status::skipped, error.what()};
  } catch (const WrongResult& error) {
    outcome = {Status::wrong, error.what()};
  } catch (const std::exception& error) {
    outcome = {Status::failed, message_of(error)};
    if (!current_->workload.point.empty() && is_out_of_memory(error)) {
      outcome = {Status::skipped, fmt::format("out of memory: {}", first_line(outcome.reason)),
                 true};
    }
  } catch (...) {
    outcome = {Status::failed, "an exception that is not a std::exception"};
  }
  if (cell && cell->selection()) {
    if (const auto hidden = std::exchange(cell->selection()->hidden_error, std::nullopt);
        hidden && outcome.reason.find(*hidden) == std::string::npos) {
      outcome.reason = fmt::format("{} ({})", *hidden, outcome.reason);
    }
    if (const auto& declined = cell->selection()->declined;
        declined && outcome.reason.find(*declined) != std::string::npos) {
      outcome = {Status::skipped, *declined};
    }
  }
  try {
    synchronize(device());
  } catch (const std::exception&) {
    throw ProcessLost(Status::crashed, "the device stopped working: " + outcome.reason, backend);
  }
  return outcome;
}

at::ScalarType LocalRunner::dtype_of(const Backend& backend) const {
  return parts_of(current_->workload, backend.params).dtype.value_or(timing_.dtype);
}

void LocalRunner::bind(Backend backend, std::unique_ptr<BoundCell>& cell, CellResult& result) {
  require_environment(backend);
  const at::ScalarType dtype = dtype_of(backend);
  const c10::OptionalStreamGuard guard(device().is_cpu() ? std::nullopt
                                                         : std::optional(timing_.stream));
  result.second_copy = &pipelines_.in_dtype(dtype) != study_.pipeline.get();
  if (result.second_copy) {
    result.notes["second_copy"] = dtype_name(dtype);
  }
  if (const Backend* remade = pipelines_.remade_backend(backend.name, dtype)) {
    backend.overrides = remade->overrides;
    backend.attention = remade->attention;
  }
  // Also for a cell that fails to bind: `prepare` asks which of its parameters were read.
  const auto keep_params = c10::make_scope_exit([&] {
    if (cell) {
      result.params = cell->cell().workload.params;
    }
  });
  bind_as_given(std::move(backend), cell);
}

void LocalRunner::bind_as_given(Backend backend, std::unique_ptr<BoundCell>& cell) {
  backend.configurations.clear();
  const BuiltInParts parts = parts_of(current_->workload, backend.params);
  const at::ScalarType dtype = dtype_of(backend);
  Pipeline& pipeline = pipelines_.in_dtype(dtype);
  const std::tuple key(reinterpret_cast<std::uintptr_t>(&pipeline), dtype, parts.autocast);
  cell = std::make_unique<BoundCell>(timing_, std::move(backend), current_->workload,
                                     current_->shared.try_emplace(key, device()).first->second);
  if (parts.dtype && pipelines_.loads_any_dtype()) {
    cell->cell().workload.params.get(kDtypePart, "");
  }
  std::optional<SeededDefaults> seeded;
  if (study_.varies(kDtypePart) || study_.varies(kAutocastPart)) {
    seeded.emplace(device(), timing_.seed + 1);  // each precision must draw the same inputs
  }
  cell->bind(pipeline);
}

void LocalRunner::judge_overrides(BoundCell& cell, CellResult& result) {
  const Backend& backend = cell.cell().backend;
  const at::ScalarType dtype = cell.cell().dtype;
  if (result.status != Status::ok || dtype == timing_.dtype || backend.overrides.empty()) {
    return;
  }
  OverrideSetup setup{.origin = ModelOrigin::own_pipeline,
                      .original = backend_named(backend.name),
                      .bind = [this](Backend variant) {
                        std::unique_ptr<BoundCell> bound;
                        bind_as_given(std::move(variant), bound);
                        return bound;
                      }};
  setup.original.params.update(backend.params).set(kDtypePart, dtype_name(timing_.dtype));
  if (pipelines_.remade_backend(backend.name, dtype) != nullptr) {
    setup.origin = ModelOrigin::remade_study;
  } else if (&pipelines_.in_dtype(dtype) != study_.pipeline.get()) {
    setup.origin = ModelOrigin::copied_pipeline;
  }
  if (const std::optional<std::string> why = why_override_misses_model(cell, setup)) {
    result.status = Status::unused;
    result.reason = *why;
  }
}

void LocalRunner::first_runs(BoundCell& cell, const CellRequest& request, Prepared& prepared) {
  CellResult& result = prepared.cell;
  result.metrics["cold_time"] = {cell.run_cold(current_->check.is_on()).count(), "s",
                                 Better::lower};
  require_valid_tolerance(cell.cell());
  prepared.batchable = cell.batchable();
  if (!device().is_cpu()) {
    prepared.wants_hold =
        study_.options.remove_launch_gaps.value_or(false) && cell.timer().removes_launch_gaps();
    result.notes["launch_gaps"] = "kept";
  }
  std::ranges::copy(cell.slow_paths().warnings(), std::back_inserter(result.warnings));
  result.kernel = cell.selection() ? cell.kernel().name : "";
  current_->check.judge(cell, request.baseline_file, result);
  judge_overrides(cell, result);
  prepared.unpairable =
      current_->first.empty() ? "" : why_unpairable(*current_->cells.at(current_->first), cell);
  for (const auto& [name, text] : cell.log().notes()) {
    result.notes.try_emplace(name, text);
  }
}

Prepared LocalRunner::prepare(const CellRequest& request) {
  Prepared prepared = prepare_once(request);
  const CellResult& first = prepared.cell;
  // Only a run shows whether a pipeline follows a cell's dtype, or needs a copy for it.
  if (first.status != Status::ok && first.status != Status::pending &&
      std::ranges::count(first.params.unread(), kDtypePart) > 0) {
    const auto dtype = parts_of(current_->workload, first.params).dtype;
    if (dtype && study_.varies(kDtypePart) && pipelines_.ask_for(*dtype)) {
      prepared = prepare_once(request);
    }
  }
  if (prepared.cell.second_copy) {
    prepared.cell.warnings.emplace_back(
        fmt::format(
            "it runs on a second copy of the weights, in {}, which takes memory beside the first",
            dtype_name(
                parts_of(current_->workload, prepared.cell.params).dtype.value_or(timing_.dtype))),
        "second_copy");
  }
  return prepared;
}

void LocalRunner::ask_for_copy_before_overrides(Backend backend) {
  const at::ScalarType dtype = dtype_of(backend);
  if (backend.overrides.empty() || !pipelines_.can_ask_for(dtype)) {
    return;
  }
  backend.overrides.clear();
  std::unique_ptr<BoundCell> bare;
  attempt(backend.name, bare, [&] {
    bind_as_given(backend, bare);
    why_part_is_unused(*bare);  // it reads each part that took effect
  });
  if (bare && std::ranges::count(bare->cell().workload.params.unread(), kDtypePart) > 0) {
    pipelines_.ask_for(dtype);
  }
}

Prepared LocalRunner::prepare_once(const CellRequest& request) {
  Current& current = enter(request.workload);
  Backend backend = backend_named(request.backend);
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
  const Outcome outcome = attempt(request.backend, cell, [&] {
    std::optional<HostMemoryLimit> limit;
    if (device().is_cpu() && !current.workload.point.empty()) {
      limit.emplace();
    }
    ask_for_copy_before_overrides(backend);
    bind(std::move(backend), cell, result);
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

std::vector<Sample> LocalRunner::sample(const std::string& workload, std::span<const Slot> slots) {
  Current& current = enter(workload);
  std::vector<Sample> samples(slots.size());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    slot_ = static_cast<std::int64_t>(i);
    Sample& sample = samples[i];
    const auto& cell = slots[i].candidate ? current.candidates.at(*slots[i].candidate)
                                          : current.cells.at(slots[i].backend);
    const Outcome outcome = attempt(slots[i].backend, cell, [&] {
      if (slots[i].marked) {
        sample.timeline = cell->run_timing_calls(*slots[i].marked);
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
  const Outcome outcome = attempt(result.backend, bound, [&] {
    BoundCell& cell = *bound;
    const BoundCell::BackendScope backend_scope(cell);
    if (monitor_) {
      probe_device(cell, *monitor_, result);
    }
    if (result.backend == current.first) {
      probe_attention(cell, timing_.stream, study_.options.capture_cases, result);
      if (study_.options.save_call > 0) {
        save_attention_call(cell, study_.options.save_call, study_.options.call_folder, result);
      }
    }
    const bool checked = current.check.is_on();
    std::optional<std::string> fault =
        checked ? audit_again(cell, study_.options, result) : std::nullopt;
    const Outputs outputs = probe_resources(cell, result);
    result.notes.insert(cell.log().notes().begin(), cell.log().notes().end());
    if (fault = fault ? fault : cell.fault_in(outputs); fault) {
      throw WrongResult(*fault);
    }
    result.identity.update(cell_identity(cell.cell(), current.workload, checked, outputs));
    cell.trial().probe({result, outputs});
    const std::optional<at::ScalarType> autocast = cell.parts().autocast;
    if (autocast) {
      result.identity.set("dtype",
                          fmt::format("{} with {} autocast", result.identity.get("dtype", ""),
                                      dtype_name(*autocast)));
    }
    allow_for_precision(result);
    add_roofline(result, ceilings_, autocast.value_or(float_type_of(outputs, cell.cell().dtype)),
                 timing_.flush ? 0 : static_cast<double>(ops_for(device()).cache_bytes(device())));
    warn_if_launch_bound(result);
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
  const Outcome outcome = attempt(result.backend, cell, [&] {
    Backend backend = backend_named(result.backend);
    // With the configuration that was chosen. A workload's own parameters are no built-in parts.
    for (const auto& item : result.params.items()) {
      if (Params::to_string(item.second).find(kHiddenValue) == std::string::npos &&
          (backend.params.contains(item.first) ||
           std::ranges::count(current_->workload.params.items(), item) == 0)) {
        backend.params.set(item.first, item.second);
      }
    }
    if (result.second_copy) {
      pipelines_.ask_for(dtype_of(backend));  // this may be a new worker
    }
    bind(std::move(backend), cell, result);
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
