#include "attention/audit.hpp"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"
#include "attention/reference.hpp"
#include "core/strings.hpp"
#include "timing/device_ops.hpp"

namespace torchlap::attention::detail {
namespace {

// Every call is checked until this many multiply-adds are spent, about a second's worth.
constexpr double kCpuAuditBudget = 1e9;
constexpr double kDeviceAuditBudget = 2e11;
// What the reference's many small operators cost, as a share of the budget.
constexpr double kShareOfACall = 1.0 / 1000;
constexpr int kCallsOfANewShape = 2;
// In fp32 the naive error is itself a few roundings, and by luck can be less than a right kernel's.
// A model makes thousands of calls, and one false alarm would unrank the backend.
constexpr double kFloatSlack = 16;

double share_of_budget(const Problem& problem) {
  const double work =
      static_cast<double>(problem.batch * problem.heads * problem.q_length) *
      static_cast<double>(problem.kv_length * (problem.head_dim + value_dim_of(problem)));
  return kShareOfACall + work / (problem.device.is_cpu() ? kCpuAuditBudget : kDeviceAuditBudget);
}

/// A copy of all that the call may read. A paged cache can fill the device, so only its blocks.
Inputs copy_of_inputs(const Call& call) {
  const auto copy = [&](const at::Tensor& cache) {
    if (call.problem.layout != Layout::paged) {
      return cache.clone();
    }
    return cache.index_select(
        0, call.problem.block_table.flatten().clamp(0, cache.size(0) - 1).to(cache.device()));
  };
  return {call.query.clone(), copy(call.key), copy(call.value)};
}

/// In half precision, a few keys of padding among a thousand can move the output less than rounding
/// does. So the values that the mask hides are made huge, which must change nothing.
std::optional<std::string> hidden_values_fault(const Call& call, const Expected& expected) {
  const Problem& problem = call.problem;
  if (!problem.mask.defined()) {
    return std::nullopt;
  }
  at::Tensor hidden = keys_left_in(problem.mask)
                          .any(1, true)
                          .any(2, true)
                          .logical_not()
                          .transpose(2, 3)
                          .to(problem.device);
  if (!hidden.any().item<bool>()) {
    return std::nullopt;
  }
  if (problem.layout == Layout::bshd) {
    hidden = hidden.transpose(1, 2);
  }
  constexpr double huge = 16384;  // fp16 holds it
  const Inputs loud{call.query, call.key, call.value.clone().masked_fill_(hidden, huge)};
  const at::Tensor output = call.attend(loud.query, loud.key, loud.value);
  const auto fault = mismatch(problem, output, expected);
  if (!fault) {
    return std::nullopt;
  }
  const auto cause = likely_cause(problem, loud, output);
  return fmt::format("{}with the masked values set to {}, {}", cause ? *cause + ": " : "", huge,
                     *fault);
}

std::optional<std::string> fault_of(const Call& call, const Inputs& before,
                                    const at::Tensor& output) {
  const Inputs after = copy_of_inputs(call);
  if (!identical(before.query, after.query) || !identical(before.key, after.key) ||
      !identical(before.value, after.value)) {
    return "the kernel changed its inputs";
  }
  const Inputs inputs{call.query, call.key, call.value};
  Expected expected = expect(call.problem, inputs);
  if (call.problem.dtype == at::kFloat) {
    expected.tolerance *= kFloatSlack;
  }
  if (const auto fault = mismatch(call.problem, output, expected)) {
    const auto cause = likely_cause(call.problem, inputs, output);
    return cause ? fmt::format("{}: {}", *cause, *fault) : *fault;
  }
  return hidden_values_fault(call, expected);
}

}  // namespace

struct Audit::State {
  /// The call's number from 1 if it is to be checked.
  std::optional<std::int64_t> admit(const Problem& problem) {
    const std::scoped_lock lock(mutex);
    ++calls;
    const bool new_shape = ++calls_by_shape[describe(problem)] <= kCallsOfANewShape;
    if (fault || (spent >= 1 && !new_shape)) {
      return std::nullopt;
    }
    spent += share_of_budget(problem);
    return calls;
  }

  /// Runs the call, noting what libtorch chooses.
  at::Tensor run(const Call& call) {
    std::set<std::string> names;
    native_choices() = native ? &names : nullptr;
    const auto stop_noting = c10::make_scope_exit([] { native_choices() = nullptr; });
    at::Tensor output = call.run();
    const std::scoped_lock lock(mutex);
    chosen.merge(names);
    return output;
  }

  bool native = false;
  std::mutex mutex;
  std::int64_t calls = 0;
  double spent = 0;
  std::map<std::string, int> calls_by_shape;
  std::set<std::string> chosen;
  std::optional<std::string> fault;
};

Audit::Audit(const Kernel& kernel) : state_(std::make_unique<State>()) {
  state_->native = is_native(kernel);
}

Audit::~Audit() = default;

at::Tensor Audit::observe(const Call& call) {
  // A graph that is being recorded runs nothing, so there is nothing to read yet.
  if (torchlap::detail::ops_for(call.query.device()).is_capturing()) {
    return call.run();
  }
  const auto number = state_->admit(call.problem);
  if (!number) {
    return call.run();
  }
  const Inputs before = copy_of_inputs(call);
  at::Tensor output = state_->run(call);
  const c10::NoGradGuard no_gradients;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  if (const auto fault = fault_of(call, before, output)) {
    const std::scoped_lock lock(state_->mutex);
    if (!state_->fault) {
      state_->fault =
          fmt::format("{} (attention call {}: {})", *fault, *number, describe(call.problem));
    }
  }
  return output;
}

std::optional<std::string> Audit::fault() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->fault;
}

std::map<std::string, std::string> Audit::notes() const {
  const std::scoped_lock lock(state_->mutex);
  if (state_->chosen.empty()) {
    return {};
  }
  return {{"kernel", torchlap::detail::join({state_->chosen.begin(), state_->chosen.end()}, ", ")}};
}

}  // namespace torchlap::attention::detail
