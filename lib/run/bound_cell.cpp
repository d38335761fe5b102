#include "run/bound_cell.hpp"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include <fmt/format.h>
#include "calls/coverage.hpp"
#include "calls/observer.hpp"
#include "calls/operators.hpp"
#include "calls/saved_strides.hpp"
#include "calls/timed_run.hpp"
#include "timing/math_mode.hpp"
#include "timing/memory_meter.hpp"
#include "torchlap/run/foreign_trial.hpp"

namespace torchlap::detail {
namespace {

/// Returns whether any tensor differed from its copy.
bool restore_changed(const Tensors& tensors, const Tensors& copies) {
  bool changed = false;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!identical(tensors[i].cpu(), copies[i])) {
      copy_into_view(tensors[i], copies[i]);
      changed = true;
    }
  }
  return changed;
}

}  // namespace

BoundCell::BackendScope::BackendScope(const BoundCell& cell, const std::shared_ptr<Sites>& sites,
                                      bool is_sample)
    : cell_(cell) {
  if (!cell.cell_.device.is_cpu()) {
    stream_.reset_stream(cell.timing_.stream);
  }
  try {
    if (cell.cell_.device.is_cuda()) {
      overrides_.push_back(apply_math_mode(cell.cell_.workload.params));
    }
    // The count stays until a cell needs another. A change empties libtorch's caches, which must
    // not come between a lead-in and its sample.
    if (cell.timing_.threads) {
      use_threads(cell.parts_.threads.value_or(*cell.timing_.threads));
    }
    if (auto autocast = apply_autocast(cell.parts_, cell.cell_.device)) {
      overrides_.push_back(std::move(autocast));
    }
    // Not while it binds: other cells could not write to the state that it shares with them.
    if (auto mode = cell.trial_ ? apply_inference_mode(cell.parts_) : nullptr) {
      overrides_.push_back(std::move(mode));
    }
    first_own_ = overrides_.size();
    if (!cell.backend_.overrides.empty()) {
      before_ = read_switches();
      for (const Override& apply : cell.backend_.overrides) {
        overrides_.push_back(apply({cell.cell_.device, cell.cell_.workload.params}));
      }
      applied_ = read_switches();
    }
    if (const auto& wanted = sites ? sites : cell.sites_; !wanted->all.empty()) {
      sites_.emplace(wanted, cell.cell_.workload.params, is_sample);
    }
  } catch (...) {
    undo_overrides();
    throw;
  }
  if (cell.selection_) {
    attention_.emplace(cell.selection_);
  }
}

BoundCell::BackendScope::~BackendScope() {
  attention_.reset();
  sites_.reset();
  undo_overrides();
}

void BoundCell::BackendScope::undo_overrides() {
  // Last first, which a vector's destructor does not promise.
  while (!overrides_.empty()) {
    overrides_.pop_back();
    if (overrides_.size() == first_own_) {
      if (auto left = restore_switches(before_, applied_); !left.empty()) {
        cell_.switches_left_ = std::move(left);
      }
    }
  }
}

BoundCell::BoundCell(const TimingSetup& timing, Backend backend, const Workload& workload,
                     SharedState& shared)
    : timing_(timing),
      backend_(std::move(backend)),
      parts_(parts_of(workload, backend_.params)),
      cell_{workload,    backend_, timing.device(), parts_.dtype.value_or(timing.dtype),
            timing.seed, shared},
      log_(timing.stream, timing.seed),
      lap_(log_) {
  // A plain copy would share the record of what was read with every other cell.
  cell_.workload.params = Params().update(workload.params).update(backend_.params);
  if (backend_.attention) {
    selection_ = attention::detail::choose(*backend_.attention);
    selection_->params = cell_.workload.params;
    first_calls_.emplace_back(*selection_, [this](const Call& call) {
      if (ops_for(cell_.device).is_capturing()) {
        recorded_attention_ = true;
      } else {
        selection_->audit_cost += audit_cost(call.size());
      }
      return slow_paths_.run(attention::detail::Call::from(call));
    });
  }
  for (const auto& replacement : swaps_of(backend_)) {
    Site& site =
        *sites_->all.emplace_back(std::make_shared<Site>(replacement, cell_.workload.params));
    first_calls_.emplace_back(site, [&site](const Call& call) {
      site.audit_cost += audit_cost(call.size());
      return call.run();
    });
  }
}

Swap* BoundCell::kernel_swap() const {
  auto* one_call = dynamic_cast<OneCallTrial*>(trial_.get());
  Swap* own = one_call != nullptr ? one_call->own_swap() : nullptr;
  return own != nullptr ? own : selection_.get();
}

std::vector<Swap*> BoundCell::swaps() const {
  std::vector<Swap*> all{kernel_swap()};
  std::erase(all, nullptr);
  for (const std::shared_ptr<Site>& site : sites()) {
    all.push_back(site.get());
  }
  return all;
}

std::shared_ptr<void> BoundCell::without_compiling() {
  auto* foreign = dynamic_cast<ForeignTrial*>(trial_.get());
  return foreign != nullptr ? foreign->without_compiling() : nullptr;
}

Outputs BoundCell::run_trial() {
  Outputs outputs = trial_->run(lap_);
  if (parts_.autocast) {  // or only the first call of a batch would convert the weights
    clear_autocast_cache();
  }
  return outputs;
}

void BoundCell::make_timer(bool holds) {
  timer_.reset();  // it may hold a graph's memory
  timer_ = timing_.timer({timing_.stream, holds, {log_.generator()}});
  timer_holds_ = holds;
}

bool BoundCell::escaped_hold(double seconds) {
  constexpr double kMaxGapRatio = 10;
  // What is left of a held call in which nothing ran, and the most that such a call's launch costs.
  constexpr double kEmptySeconds = 3e-6;
  constexpr double kPlainLaunchSeconds = 5e-6;
  // Triton's launcher takes up to 50 us, before any Python around it.
  constexpr double kSlowLaunchSeconds = 250e-6;
  if (!timer_holds_) {
    unheld_seconds_ = std::min(seconds, unheld_seconds_.value_or(seconds));
    return false;
  }
  // A hold stops every stream's kernels, but a copy on another stream ends before the start event.
  const double launch = seconds < kEmptySeconds ? kPlainLaunchSeconds : kSlowLaunchSeconds;
  return std::exchange(unheld_seconds_, std::nullopt) > kMaxGapRatio * seconds + launch;
}

void BoundCell::bind(Pipeline& pipeline) {
  timing_.heartbeat();
  const BackendScope backend_scope(*this);
  make_timer(false);
  cell_.shared_state.begin_cell();
  held_bytes_ = measure_memory(cell_.device, [&] {
                  const OperatorsSwapped swapped;
                  trial_ = pipeline.bind(cell_);
                }).held;
  held_bytes_ += cell_.shared_state.bytes_asked_for();
  if (!trial_) {
    throw Error("Pipeline::bind returned no trial");
  }
  if (kernel_swap() != selection_.get()) {  // a sweep's case calls the replacement itself
    first_calls_.clear();
    sites_ = std::make_shared<Sites>();
  }
}

Outputs BoundCell::run_untimed(const Around& around, bool checking, LapLog::Stages stages) {
  timing_.heartbeat();
  trial_->reset();
  replaying_ = false;
  log_.clear(stages);
  log_.begin_run(checking);
  Outputs outputs;
  const auto run = [&] {
    const std::int64_t before = selection_ ? selection_->calls.load() : 0;
    for (const std::shared_ptr<Site>& site : sites()) {
      site->take_counts();
      site->recording_device = cell_.device.is_cpu() ? nullptr : &ops_for(cell_.device);
    }
    {
      const OperatorsSwapped swapped;
      outputs = run_trial();
    }
    attention_calls_ = selection_ ? selection_->calls - before : 0;
    for (const std::shared_ptr<Site>& site : sites()) {
      site->latest = site->take_counts();
      site->recording_device = nullptr;
    }
  };
  if (around) {
    around(run);
  } else {
    run();
  }
  synchronize(cell_.device);
  return outputs;
}

Seconds BoundCell::run_cold(bool before_check) {
  const BackendScope backend_scope(*this);
  // The audit would miss a write that this run has made already, and that changes nothing again.
  const auto* one_call = dynamic_cast<const OneCallTrial*>(trial_.get());
  const bool may_write =
      before_check && one_call != nullptr && !std::ranges::all_of(swaps(), &Swap::is_builtin);
  const Tensors inputs = may_write ? one_call->inputs() : Tensors();
  Tensors copies(inputs.size());
  std::ranges::transform(inputs, copies.begin(), [](const at::Tensor& input) {
    return input.to(at::kCPU, input.scalar_type(), false, /*copy=*/true);
  });
  Seconds elapsed{};
  const Outputs outputs = run_untimed([&](const auto& run) {
    elapsed = host_timer({timing_.stream})
                  ->measure(
                      [&]() -> const Outputs& {
                        run();
                        return outputs_;
                      },
                      1)
                  .elapsed;
  });
  first_calls_.clear();
  if (restore_changed(inputs, copies)) {
    throw WrongResult("the kernel changed its inputs");
  }
  if (before_check) {
    watch_.keep_cold(outputs);
  }
  return elapsed;
}

const attention::Kernel& BoundCell::kernel() const {
  static const attention::Kernel native = attention::find_kernel("native").value();
  return selection_ ? selection_->kernel : native;
}

Timeline BoundCell::run_timing_calls(const TimedCalls& timed, const MarkedSteps& marked) {
  const auto both = std::make_shared<Sites>();
  for (const auto& swap : timed.swaps) {
    const auto own = std::ranges::find_if(
        sites(), [&](const auto& site) { return site->replacement->has_target_of(*swap); });
    both->all.push_back(own != sites().end()
                            ? *own
                            : std::make_shared<Site>(swap, Params(), /*its_replaces=*/false));
  }
  const BackendScope backend_scope(*this, timed.kinds.contains(kCompiledKind) ? nullptr : both);
  Timeline timeline;
  run_untimed([&](const std::function<void()>& run) {
    if (timing_.flush) {
      timing_.flush();
    }
    if (runs_backward_pass(
            [&] { timeline = time_run(timing_.stream, timed.kinds, marked, run); })) {
      throw Unsupported("the run computes gradients, whose time is in no call");
    }
  });
  const auto is_attention_call = [&](RunStep step) {
    return step <= kCallStart &&
           timeline.parts[kCallStart - step] != attention::detail::kPlanningPart;
  };
  if (timed.swaps.empty() && timed.kinds.contains(attention::detail::kAttentionKind) &&
      std::ranges::count_if(timeline.steps, is_attention_call) < attention_calls_) {
    throw Unsupported("the pipeline makes its calls on other threads or streams");
  }
  return timeline;
}

WatchedRun BoundCell::run_watched(const LeastTime& least_time) {
  const BackendScope backend_scope(*this, nullptr, /*is_sample=*/true);
  auto* foreign = dynamic_cast<ForeignTrial*>(trial_.get());
  const auto call_layers = [&](std::int64_t count) {
    if (foreign != nullptr) {
      foreign->call_empty_layers(count);
    }
    for (const at::Tensor none; foreign == nullptr && count > 0; --count) {
      layer("empty", [](const at::Tensor& x) { return x; }, none);
    }
  };
  watch_costs_ = watch_costs_ ? watch_costs_ : measure_watch_costs(timing_.stream, call_layers);
  OtherThreads other_threads;
  const auto run_once = [&] {
    timing_.heartbeat();
    trial_->reset();
    if (timing_.flush) {
      timing_.flush();
    }
    replaying_ = false;
    log_.clear();
    log_.begin_run();
    Watched one = watch_run(log_, *watch_costs_, least_time, other_threads, [&] {
      const OperatorsSwapped swapped;
      if (foreign != nullptr) {  // without the conversion of its result, as in a sample
        foreign->work(lap_, 1);
      } else {
        outputs_ = run_trial();
      }
    });
    outputs_ = foreign != nullptr ? foreign->take_outputs() : Outputs();
    outputs_.clear();
    return one;
  };
  Watched watched;
  other_threads.watch([&] {
    watched = run_once();
    // It may have waited for an operator that began before the watch, as where inputs are
    // prefetched. What a second run waits for begins during the first.
    constexpr double kLongPause = 0.05;
    if (may_use_other_threads_ && watched.longest_pause > kLongPause) {
      watched = run_once();
      may_use_other_threads_ = other_threads.ran_any();
    }
  });
  return std::move(watched.run);
}

Timing BoundCell::time_batch(std::int64_t calls) {
  const OperatorsSwapped swapped;
  // A graph's timer needs each call's tensors.
  auto* foreign = timer_->replays() ? nullptr : dynamic_cast<ForeignTrial*>(trial_.get());
  if (foreign == nullptr) {
    return timer_->measure(
        [this]() -> const Outputs& {
          log_.begin_run();
          return outputs_ = run_trial();
        },
        calls);
  }
  // A GPU's timer decides how many calls are queued at once.
  const bool at_once = cell_.device.is_cpu() && !foreign->uses_lap() && !parts_.autocast;
  Timing timing = timer_->measure(
      [&]() -> const Outputs& {
        log_.begin_run();
        foreign->work(lap_, at_once ? calls : 1);
        if (parts_.autocast) {
          clear_autocast_cache();
        }
        return outputs_;
      },
      at_once ? 1 : calls);
  outputs_ = foreign->take_outputs();
  return timing;
}

Sample BoundCell::sample(const Slot& slot) {
  if (spoiled) {
    throw Error(*spoiled);
  }
  for (const std::shared_ptr<Site>& site : sites()) {
    site->ran_compiled = false;
  }
  Sample sample;
  if (!slot.kept) {
    sample = sample_once(slot);
  } else if (repeat_if_it_compiles([&] { sample = sample_once(slot); })) {
    sample.flags.emplace_back("torch.compile compiled during timing, so it was taken again");
  }
  for (const std::shared_ptr<Site>& site : sites()) {
    if (site->is_compiled_in && !site->ran_compiled && !timer_->replays()) {
      throw Error(
          fmt::format("torch.compile ran code that it had compiled without {}; "
                      "torchlap.compiled(model) + swap keeps the two apart",
                      site->replacement->name));
    }
  }
  return sample;
}

bool BoundCell::repeat_if_it_compiles(const std::function<void()>& work) {
  constexpr int kTries = 4;
  const auto* foreign = dynamic_cast<ForeignTrial*>(trial_.get());
  for (int tries = 0; tries < kTries; ++tries) {
    const std::int64_t before = foreign != nullptr ? foreign->compilations() : 0;
    work();
    if (foreign == nullptr || foreign->compilations() == before) {
      return tries > 0;
    }
  }
  throw Error("torch.compile compiles again in every run, so none is warm");
}

Sample BoundCell::sample_once(const Slot& slot) {
  const BackendScope backend_scope(*this, nullptr, /*is_sample=*/true);
  if (const bool holds = slot.short_calls && !cell_.device.is_cpu(); holds != timer_holds_) {
    make_timer(holds);
  }
  // A replay does not run the trial, so its counters are those of the capture.
  if (!std::exchange(replaying_, timer_->replays())) {
    log_.clear(replaying_ ? LapLog::Stages::untimed : LapLog::Stages::timed);
  }

  Sample sample;
  std::optional<Seconds> host;
  const std::int64_t batch = batchable() ? slot.calls : 1;
  for (std::int64_t done = 0; done < slot.calls; done += batch) {
    timing_.heartbeat();
    trial_->reset();
    if (timing_.flush) {
      timing_.flush();
    }
    const Timing timing = time_batch(batch);
    const Outputs outputs = std::exchange(outputs_, {});
    // A graph's timer tests its own replays, and nothing on the host can change them.
    if (slot.kept && done + batch >= slot.calls && !timer_->replays() && !outputs.empty() &&
        watch_.is_due(timing.elapsed.count() / static_cast<double>(batch))) {
      if (const auto fault = fault_in(outputs)) {
        throw WrongResult("it passed its check, but in a timed run " + *fault);
      }
    }
    sample.seconds += timing.elapsed.count() / static_cast<double>(slot.calls);
    if (timing.host) {
      host = host.value_or(Seconds(0)) + *timing.host / static_cast<double>(slot.calls);
    }
    sample.flags = timing.flags;
    sample.hold_failed = sample.hold_failed || timing.hold_failed;
  }
  sample.hold_failed = escaped_hold(sample.seconds) || sample.hold_failed;
  if (slot.kept) {
    log_.fill(sample);
    if (host) {
      sample.metrics["host_time"] = {host->count(), "s", Better::lower};
    }
  }
  return sample;
}

}  // namespace torchlap::detail
