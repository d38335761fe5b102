#include "run/check.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "attention/kernels/builtin.hpp"
#include "calls/audit.hpp"
#include "calls/observer.hpp"
#include "checks/fingerprints.hpp"
#include "checks/loss.hpp"
#include "core/files.hpp"
#include "run/escaped_attention.hpp"
#include "run/seeded_defaults.hpp"
#include "run/unused_kernel.hpp"
#include "tensors/compare.hpp"
#include "tensors/dtypes.hpp"
#include "workers/ranks.hpp"

namespace torchlap::detail {
namespace {

/// The trial may write the same tensors again, and so may the next backend.
Outputs copy_of(Outputs outputs) {
  for (auto& [name, tensor] : outputs) {
    if (tensor.defined()) {
      tensor = tensor.detach().clone();
    }
  }
  return outputs;
}

/// NaN is never right. An infinity is where the baseline has one, as in masked logits.
std::optional<std::string> output_not_finite(const Outputs& outputs, const Baseline* baseline) {
  for (const auto& [name, tensor] : outputs) {
    if (!is_plain(tensor) || all_finite(tensor)) {
      continue;
    }
    if (tensor.isnan().any().item<bool>()) {
      return fmt::format("the output '{}' holds NaN", name);
    }
    if (baseline != nullptr && baseline->outputs.contains(name) &&
        is_plain(baseline->outputs.at(name)) && all_finite(baseline->outputs.at(name))) {
      return fmt::format("the output '{}' is not finite, and the baseline's is", name);
    }
  }
  return std::nullopt;
}

/// What an untimed run showed, with the kernel audited if the cell has one.
struct AuditedRun {
  Outputs outputs;
  std::int64_t calls = 0;
  std::optional<std::string> fault;
  std::optional<Accuracy> accuracy;
  bool noisy = false;
  bool backward = false;
};

AuditedRun run_audited(BoundCell& cell, const StudyOptions& options, bool again,
                       CellResult& result) {
  Swap* const swap = cell.swap();
  if (swap == nullptr) {
    return {.outputs = cell.run_untimed({}, true)};
  }
  const fs::path failing_call =
      options.call_folder / fmt::format("{}.{}.safetensors", file_name_for(result.workload),
                                        file_name_for(result.backend));
  const std::int64_t calls_before = swap->calls;
  Audit audit(*swap, {.tolerance = tolerance_of(cell.cell().backend),
                      .cost = cell.audit_cost(),
                      .brief = again,
                      .in_step = rank_from_environment().has_value(),
                      .owns_inputs = cell.is_one_call(),
                      .seed = cell.cell().seed + (again ? 1 : 0),
                      .failing_call = options.save_failing_calls ? failing_call : fs::path()});
  Outputs outputs;
  const bool backward =
      runs_backward_pass([&] { outputs = cell.run_untimed(runs_compiled_code, !again); });
  if (const std::string chosen = audit.chosen_kernels(); !chosen.empty() && !again) {
    result.kernel = result.notes["kernel"] = chosen;
  }
  if (audit.fault() && options.save_failing_calls) {
    result.notes.try_emplace("failing_call", failing_call.string());
  }
  return {std::move(outputs),
          swap == cell.selection().get() ? cell.attention_calls() : swap->calls - calls_before,
          audit.fault(),
          audit.accuracy(),
          audit.saw_noise(),
          backward};
}

/// A kernel's error is that of its calls. The outputs' counts where more than the kernel differs.
void record_loss(CellResult& result, std::map<std::string, Metric> of_outputs,
                 std::optional<Accuracy> of_calls, bool kernel_only) {
  if (of_calls) {
    if (!kernel_only && of_outputs.contains("error")) {
      of_calls->keep_worst({of_outputs["error"].value, of_outputs["cosine"].value});
    }
    of_outputs = Loss{.accuracy = *of_calls, .quality = std::move(of_outputs)}.metrics();
  }
  for (auto& [name, metric] : of_outputs) {
    if (std::isfinite(metric.value)) {
      result.metrics[name] = std::move(metric);
    }
  }
}

std::optional<double> sum_of(std::optional<double> a, std::optional<double> b) {
  return a || b ? std::optional(a.value_or(0) + b.value_or(0)) : std::nullopt;
}

/// Rounding passes any tolerance, but not that of a coarser dtype which the backend chose itself.
std::optional<std::string> past_own_tolerance(const BoundCell& cell, const CheckSetup& setup,
                                              const CheckContext& context) {
  const auto error = context.metrics->find("error");
  const auto theirs = coarser(setup.baseline_dtype, setup.baseline_part_dtype);
  const auto own = cell.parts().coarsest();
  if (!tolerance_of(cell.cell().backend) || !own || context.kernel_only ||
      epsilon_of(*own) <= epsilon_of(theirs.value_or(at::kFloat)) ||
      error == context.metrics->end() || error->second.value <= context.tolerance) {
    return std::nullopt;
  }
  return error_text(error->second.value, context.tolerance);
}

/// Between builds. The comparison of their values would allow for whichever dtype is coarser.
std::optional<std::string> changed_output_dtype(const Outputs& outputs, const Outputs& before) {
  for (const auto& [name, output] : outputs) {
    const auto earlier = before.find(name);
    if (earlier == before.end() || !is_plain(output) || !is_plain(earlier->second) ||
        output.scalar_type() == earlier->second.scalar_type()) {
      continue;
    }
    const std::optional<Loss> loss = measure_loss(outputs, before);
    return c10::str(
        "'", name, "' is ", output.scalar_type(), ", and was ", earlier->second.scalar_type(),
        loss ? fmt::format("; its relative error is {:.2g}%", 100 * loss->accuracy.error) : "");
  }
  return std::nullopt;
}

/// Why the outputs are wrong. Records what they lose either way.
std::optional<std::string> check_outputs(BoundCell& cell, const CheckSetup& setup,
                                         const AuditedRun& run, CellResult& result) {
  const auto tolerance = tolerance_of(cell.cell().backend);
  if (tolerance) {
    result.metrics["tolerance"] = {*tolerance};
  }
  std::map<std::string, Metric> measured;
  const auto part_dtype = coarser(cell.parts().coarsest(), setup.baseline_part_dtype);
  const CheckContext context{
      run.outputs,
      setup.baseline != nullptr ? setup.baseline->outputs : run.outputs,
      cell.lap(),
      coarser(coarser(cell.cell().dtype, setup.baseline_dtype), part_dtype).value(),
      run.calls > 0 && !run.backward &&
          (setup.same_but_for_kernel || cell.swap() != cell.selection().get()),
      sum_of(tolerance, setup.baseline_tolerance),
      &measured,
      part_dtype};
  std::optional<std::string> fault = run.fault;
  if (!fault && !setup.check) {
    fault = output_not_finite(run.outputs, setup.baseline);
  }
  if (!fault && setup.baseline_is_other_build) {
    fault = changed_output_dtype(run.outputs, setup.baseline->outputs);
  }
  if (!fault) {
    fault = setup.check ? setup.check(context) : cell.trial().check(context);
    fault = fault ? fault : past_own_tolerance(cell, setup, context);
    if (fault && setup.baseline != nullptr) {
      result.notes["checked_against"] = setup.baseline->backend;
    }
  }
  const auto plain = [](const Outputs::value_type& output) { return is_plain(output.second); };
  if (measured.empty() && !fault && std::ranges::all_of(run.outputs, plain) &&
      std::ranges::all_of(context.baseline, plain)) {
    const std::optional<Loss> loss = measure_loss(run.outputs, context.baseline);
    measured = loss ? loss->metrics() : measured;
  }
  record_loss(result, std::move(measured), run.accuracy, context.kernel_only);
  return fault;
}

/// Keeps what the checked run and its check told their Lap. A figure that the cold run has too is
/// left to the timed runs, since the audit slows this run and a check may count its work again.
void keep_checked_figures(const LapLog& log, const std::map<std::string, Metric>& of_cold_run,
                          CellResult& result) {
  for (const auto& [name, metric] : log.figures()) {
    if (!of_cold_run.contains(name) && std::isfinite(metric.value)) {
      result.metrics.try_emplace(name, metric);
    }
  }
  for (const auto& [name, text] : log.notes()) {
    result.notes[name] = text;
  }
}

}  // namespace

Outputs check_cell(BoundCell& cell, const CheckSetup& setup, CellResult& result) {
  const BoundCell::BackendScope backend_scope(cell);
  SeededDefaults seeded(cell.cell().device, cell.cell().seed);
  const std::map<std::string, Metric> of_cold_run = cell.log().figures();
  AuditedRun run = run_audited(cell, setup.options, false, result);
  run.outputs = copy_of(std::move(run.outputs));
  // The default generators are seeded for this run alone, so the cold run drew other values.
  if (!cell.log().outputs_vary() &&
      (seeded.were_drawn_from() || cell.watch().cold_run_gave(run.outputs, cell.precision()))) {
    result.outputs = fingerprints_of(run.outputs);
  }
  cell.watch().arm(setup.check ? Outputs() : run.outputs, !run.noisy && !seeded.were_drawn_from(),
                   cell.cell().seed);
  if (const auto fault = check_outputs(cell, setup, run, result)) {
    result.status = Status::wrong;
    result.reason = *fault;
  } else if (run.outputs.empty() && run.calls == 0 && !setup.check) {
    result.notes["check"] = "none: the pipeline returns nothing";
  }
  keep_checked_figures(cell.log(), of_cold_run, result);
  return std::move(run.outputs);
}

std::optional<std::string> audit_again(BoundCell& cell, const StudyOptions& options,
                                       CellResult& result) {
  // A run of a long pipeline is too dear to spend on a kernel that is known to keep no state.
  if (cell.swap() == nullptr || cell.swap()->is_builtin) {
    return std::nullopt;
  }
  return run_audited(cell, options, true, result).fault;
}

std::optional<std::string> why_unused(BoundCell& cell) {
  const Backend& backend = cell.cell().backend;
  // `native` asks for no change, so it needs no attention call to have had its effect.
  if (cell.selection() && cell.swap()->calls == 0 && !cell.swap()->is_native &&
      !cell.log().backend_took_effect()) {
    return why_kernel_is_unused(cell);
  }
  for (const std::string& name : cell.cell().workload.params.unread()) {
    if (backend.params.contains(name) && name != kToleranceParam) {
      return fmt::format("nothing read the parameter '{}'", name);
    }
    if (cell.cell().workload.point.contains(name)) {
      return fmt::format("nothing read the axis '{}', so every point is the same work", name);
    }
  }
  return std::nullopt;
}

}  // namespace torchlap::detail
