#include "calls/audit.hpp"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "calls/layers.hpp"
#include "checks/shortcuts.hpp"
#include "core/strings.hpp"
#include "timing/device_ops.hpp"

namespace torchlap::detail {
namespace {

bool is_repeatable(const Call& call) {
  const c10::NoGradGuard no_gradients;
  return call.can_be_repeated();
}

/// `output` has the right form.
Inspection inspect_rows(const Call& call, const at::Tensor& output, const Scrutiny& scrutiny) {
  const auto early = scrutiny.is_new_size ? std::optional<EarlyCopy>(call) : std::nullopt;
  const Expected expected = call.expect(call.tensors(), scrutiny.rows);
  const at::Tensor rows = call.rows_of(output, scrutiny.rows);
  const std::optional<std::string> symptom = mismatch(rows, expected);
  Inspection found{.fault = early ? early->fault() : std::nullopt};
  if (found.fault) {
    return found;
  }
  const double error =
      found.accuracy.emplace(accuracy_of(rows, expected.exact, expected.ignored)).error;
  if (symptom && !all_finite(output)) {
    found.fault = "the output is not finite: " + *symptom;
  } else if (symptom && (!scrutiny.tolerance || error > *scrutiny.tolerance)) {
    found.add("against the fp64 reference, " + *symptom, call.diagnose(output, expected, scrutiny));
  } else {
    call.test_further(found, output, expected, scrutiny);
  }
  return found;
}

/// Holds `output`, which the kernel cannot write, against the reference. It may call the kernel
/// again.
Inspection inspect(const Call& call, const at::Tensor& output, Scrutiny scrutiny) {
  if (auto fault = call.side_output_fault(scrutiny)) {
    return {.fault = std::move(fault)};
  }
  if (auto fault = mismatch(output, call.output_form())) {
    return {.fault = std::move(fault)};
  }
  if (scrutiny.rows.defined() && all_finite(output)) {
    if (Inspection found = inspect_rows(call, output, scrutiny); found.fault || !found.excess) {
      return found;
    }
  }
  // A few rows can be a little past a limit that the whole call keeps to.
  scrutiny.rows = at::Tensor();
  return inspect_rows(call, output, scrutiny);
}

}  // namespace

Audit::Audit(Swap& swap, AuditOptions options)
    : native_(swap.is_native),
      options_(std::move(options)),
      coverage_(options_.cost, options_.brief, options_.seed),
      observed_(swap, [this](const Call& call) { return observe(call); }) {}

at::Tensor Audit::observe(const Call& call) {
  // A graph that is being recorded runs nothing, so there is nothing to read yet.
  if (ops_for(call.output_form().device).is_capturing()) {
    return call.run();
  }
  std::optional<OutsideTheModel> outside(std::in_place);
  const Turn turn = next_turn(call);
  if (turn.scrutiny && !is_repeatable(call)) {
    outside.reset();
    return call.run();
  }
  const Tensors before = turn.scrutiny ? call.copy_of_inputs() : Tensors();
  const at::Tensor side_output = call.side_output();
  if (side_output.defined()) {  // it may still hold another backend's
    side_output.fill_(std::numeric_limits<double>::quiet_NaN());
  }
  outside.reset();
  at::Tensor output = run_noting_choices(call);
  outside.emplace();
  if (!turn.scrutiny &&
      (!turn.tests_finite || (output.defined() && all_finite(output)) || !is_repeatable(call))) {
    return output;
  }
  const at::Tensor returned = output.defined() ? output.detach().clone() : output;
  // The check's own calls may have written over a buffer that the kernel keeps.
  const bool overwritten = check(call, returned, before, turn) &&
                           (side_output.defined() || !identical(output, returned));
  outside.reset();
  return overwritten ? call.run() : output;
}

Audit::Turn Audit::next_turn(const Call& call) {
  const std::scoped_lock lock(mutex_);
  // After an excess, the rest of the run says what tolerance the kernel would need.
  return {++calls_, fault_ ? std::nullopt : coverage_.next(call.size(), call.describe()),
          excess_ ? std::numeric_limits<double>::max() : options_.tolerance,
          !fault_ && !inherits_nan_};
}

at::Tensor Audit::run_noting_choices(const Call& call) {
  if (!native_) {
    return call.run();
  }
  NativeChoices choices;
  at::Tensor output = call.run();
  const std::scoped_lock lock(mutex_);
  choices_.merge(choices.names);
  return output;
}

bool Audit::check(const Call& call, const at::Tensor& output, const Tensors& before,
                  const Turn& turn) {
  const c10::NoGradGuard no_gradients;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  Scrutiny scrutiny = turn.scrutiny.value_or(Scrutiny());
  scrutiny.tolerance = turn.tolerance;
  Inspection found = before.empty() || std::ranges::equal(before, call.copy_of_inputs(), identical)
                         ? inspect(call, output, scrutiny)
                         : Inspection{.fault = "the kernel changed its inputs"};
  Recall recall;
  if (scrutiny.is_new_size && !found.fault && !options_.in_step) {
    recall = test_recall(call, {.lossy = turn.tolerance || found.excess,
                                .in_place = options_.owns_inputs,
                                .seed = options_.seed + turn.number});
    found.fault = recall.fault;
  }
  const std::scoped_lock lock(mutex_);
  noisy_ = noisy_ || recall.noisy;
  inherits_nan_ = inherits_nan_ || !turn.scrutiny;
  record(call, turn.number, found);
  return !found.fault;
}

void Audit::record(const Call& call, std::int64_t number, const Inspection& found) {
  ++checked_;
  if (found.accuracy) {
    accuracy_ = accuracy_.value_or(*found.accuracy);
    accuracy_->keep_worst(*found.accuracy);
  }
  std::optional<std::string>& first = found.fault ? fault_ : excess_;
  if (first || (!found.fault && !found.excess)) {
    return;
  }
  const std::string layer = current_layer();
  first = fmt::format("{} ({} call {}{}: {})", found.fault.value_or(found.excess.value_or("")),
                      call.kind(), number, layer.empty() ? "" : ", in the layer " + layer,
                      call.describe());
  if (!options_.failing_call.empty()) {
    call.save(options_.failing_call);
  }
}

std::optional<std::string> Audit::fault() const {
  if (fault_ || !excess_ || !accuracy_) {
    return fault_;
  }
  return fmt::format("{}; at worst {}", *excess_, error_text(accuracy_->error, options_.tolerance));
}

std::string Audit::chosen_kernels() const { return join({choices_.begin(), choices_.end()}, ", "); }

}  // namespace torchlap::detail
