#include "attention/audit/audit.hpp"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include <limits>

#include "attention/audit/inspection.hpp"
#include "attention/audit/shortcuts.hpp"
#include "attention/conformance/libtorch_faults.hpp"
#include "attention/kernels/builtin.hpp"
#include "core/strings.hpp"
#include "timing/device_ops.hpp"
#include "torchlap/attention/saved_call.hpp"

namespace torchlap::attention::detail {
namespace {

bool has_changed(const Call& call, const Inputs& before) {
  const Inputs after = copy_of_inputs(call);
  return !identical(before.query, after.query) || !identical(before.key, after.key) ||
         !identical(before.value, after.value);
}

}  // namespace

struct Audit::State {
  struct Turn {
    /// From 1.
    std::int64_t number;
    std::optional<Scrutiny> scrutiny;
    std::optional<double> tolerance;
    /// False once there is a fault, or the pipeline has given the kernel values that are not
    /// finite.
    bool tests_finite;
  };

  State(const Kernel& kernel, AuditOptions chosen)
      : native(is_native(kernel)),
        options(std::move(chosen)),
        coverage(options.cost, options.brief, options.seed) {}

  Turn next_turn(const Problem& problem) {
    const std::scoped_lock lock(mutex);
    // After an excess, the rest of the run says what tolerance the kernel would need.
    return {++calls, fault ? std::nullopt : coverage.next(problem),
            excess ? std::numeric_limits<double>::max() : options.tolerance,
            !fault && !inherits_nan};
  }

  /// Runs the call, noting what libtorch chooses.
  at::Tensor run(const Call& call) {
    std::set<std::string> names;
    native_choices() = native ? &names : nullptr;
    const auto stop_noting = c10::make_scope_exit([] { native_choices() = nullptr; });
    at::Tensor output = call.run();
    const std::scoped_lock lock(mutex);
    choices.merge(names);
    return output;
  }

  /// Returns whether the call passed.
  bool check(const Call& call, const at::Tensor& output, const std::optional<Inputs>& before,
             const Turn& turn) {
    const c10::NoGradGuard no_gradients;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const Scrutiny scrutiny = turn.scrutiny.value_or(Scrutiny());
    Inspection found = before && has_changed(call, *before)
                           ? Inspection{.fault = "the kernel changed its inputs"}
                           : inspect(call, output, scrutiny, turn.tolerance);
    if (native && (found.fault || found.excess)) {
      if (const auto cause =
              libtorch_fault(*find_kernel("native"), call.problem,
                             {call.query, call.key, call.value}, EmptyRows::finite)) {
        found.fault =
            fmt::format("{}: {}", *cause, found.fault.value_or(found.excess.value_or("")));
      }
    }
    Recall recall;
    if (scrutiny.is_new_size && !found.fault && !options.in_step) {
      recall = test_recall(call, turn.tolerance || found.excess, options.seed + turn.number);
      found.fault = recall.fault;
    }
    const std::scoped_lock lock(mutex);
    noisy = noisy || recall.noisy;
    inherits_nan = inherits_nan || !turn.scrutiny;
    record(call, turn.number, found);
    return !found.fault;
  }

  void record(const Call& call, std::int64_t number, const Inspection& found) {
    if (found.accuracy) {
      accuracy = accuracy.value_or(*found.accuracy);
      accuracy->keep_worst(*found.accuracy);
    }
    std::optional<std::string>& first = found.fault ? fault : excess;
    if (first || (!found.fault && !found.excess)) {
      return;
    }
    first =
        fmt::format("{} (attention call {}: {})", found.fault.value_or(found.excess.value_or("")),
                    number, describe(call.problem));
    if (!options.failing_call.empty()) {
      save_call(options.failing_call, call.problem, call.query, call.key, call.value);
    }
  }

  bool native;
  AuditOptions options;
  std::mutex mutex;
  Coverage coverage;
  std::int64_t calls = 0;
  std::set<std::string> choices;
  std::optional<std::string> fault;
  std::optional<std::string> excess;
  std::optional<torchlap::detail::Accuracy> accuracy;
  bool noisy = false;
  bool inherits_nan = false;
};

Audit::Audit(const Kernel& kernel, AuditOptions options)
    : state_(std::make_unique<State>(kernel, std::move(options))) {}

Audit::~Audit() = default;

at::Tensor Audit::observe(const Call& call) {
  // A graph that is being recorded runs nothing, so there is nothing to read yet.
  if (torchlap::detail::ops_for(call.query.device()).is_capturing()) {
    return call.run();
  }
  const State::Turn turn = state_->next_turn(call.problem);
  const auto before = turn.scrutiny ? std::optional(copy_of_inputs(call)) : std::nullopt;
  if (call.problem.log_sum_exp.defined()) {  // it may still hold another backend's
    call.problem.log_sum_exp.fill_(std::numeric_limits<double>::quiet_NaN());
  }
  at::Tensor output = state_->run(call);
  if (!turn.scrutiny &&
      (!turn.tests_finite || (output.defined() && torchlap::detail::all_finite(output)))) {
    return output;
  }
  const at::Tensor returned = output.defined() ? output.detach().clone() : output;
  const bool passed = state_->check(call, returned, before, turn);
  // The check's own calls may have written over a buffer that the kernel keeps.
  const bool overwritten =
      passed && (call.problem.log_sum_exp.defined() || !identical(output, returned));
  return overwritten ? call.run() : output;
}

std::optional<std::string> Audit::fault() const {
  const std::scoped_lock lock(state_->mutex);
  if (state_->fault || !state_->excess || !state_->accuracy) {
    return state_->fault;
  }
  return fmt::format(
      "{}; at worst {}", *state_->excess,
      torchlap::detail::error_text(state_->accuracy->error, state_->options.tolerance));
}

std::optional<torchlap::detail::Accuracy> Audit::accuracy() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->accuracy;
}

bool Audit::saw_noise() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->noisy;
}

std::string Audit::chosen_kernels() const {
  const std::scoped_lock lock(state_->mutex);
  return torchlap::detail::join({state_->choices.begin(), state_->choices.end()}, ", ");
}

}  // namespace torchlap::attention::detail
