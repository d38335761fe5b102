#include "run/check.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "attention/kernels/builtin.hpp"
#include "calls/observer.hpp"
#include "calls/operators.hpp"
#include "checks/evidence.hpp"
#include "checks/fingerprints.hpp"
#include "checks/loss.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "results/analysis.hpp"
#include "run/checked_run.hpp"
#include "run/unused_kernel.hpp"
#include "tensors/compare.hpp"
#include "tensors/dtypes.hpp"
#include "tensors/seeded_defaults.hpp"
#include "workers/ranks.hpp"

namespace torchlap::detail {
namespace {

/// NaN is never right. An infinity is where the baseline has one, as in masked logits.
std::optional<std::string> output_not_finite(const Outputs& outputs, const Baseline* baseline) {
  for (const auto& [name, tensor] : outputs) {
    if (!is_plain(tensor) || all_finite(tensor)) {
      continue;
    }
    if (tensor.isnan().any().item<bool>()) {
      return fmt::format("the output '{}' holds NaN", name);
    }
    if (tensor.numel() > 1 && !tensor.isfinite().any().item<bool>()) {
      return fmt::format("the output '{}' holds no finite value", name);
    }
    if (baseline != nullptr && baseline->outputs.contains(name) &&
        is_plain(baseline->outputs.at(name)) && all_finite(baseline->outputs.at(name))) {
      return fmt::format("the output '{}' is not finite, and the baseline's is", name);
    }
  }
  return std::nullopt;
}

/// A kernel's error is that of its calls. The outputs' counts too where more than the kernel
/// differs, or the kernel is lossy, since its calls' errors add up.
void record_loss(CellResult& result, std::map<std::string, Metric> of_outputs,
                 std::optional<Accuracy> of_calls, bool outputs_count) {
  if (of_calls) {
    if (outputs_count && of_outputs.contains("error")) {
      of_outputs["call_error"] = {of_calls->error, "", Better::lower};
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
  const auto theirs = setup.baseline != nullptr
                          ? coarser(setup.baseline->precision, setup.baseline_part_dtype)
                          : std::nullopt;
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

/// Whether each output holds one value throughout, as where a model's last layer starts at zero.
bool are_constant(const Outputs& outputs) {
  return !outputs.empty() && std::ranges::all_of(outputs, [](const Outputs::value_type& output) {
    const at::Tensor& values = output.second;
    return is_comparable(values) && values.numel() > 1 &&
           values.eq(values.flatten()[0]).all().item<bool>();
  });
}

/// Runs the cell once with the default generators seeded, inside `around`.
Outputs run_seeded(BoundCell& cell, const Around& around) {
  const SeededDefaults seeded(cell.cell().device, cell.cell().seed);
  return copy_of(cell.run_untimed(around, /*checking=*/true));
}

/// Nothing if there are none to compare, or no need.
std::optional<LayerFindings> findings_in_layers(BoundCell& cell, const CheckSetup& setup,
                                                CellResult& result) {
  if (setup.baseline == nullptr || setup.baseline->layers.calls.empty() ||
      (setup.same_but_for_kernel && cell.attention_calls() > 0)) {
    return std::nullopt;
  }
  const Outputs& cold = cell.watch().cold();
  const Outputs& theirs = setup.baseline->outputs;
  // Equal tokens would prove little, since most are far from a tie.
  const auto same_floats = [](const Outputs::value_type& a, const Outputs::value_type& b) {
    return a.first == b.first && a.second.is_floating_point() && is_plain(b.second) &&
           are_equal(a.second, b.second.cpu());
  };
  if (!cold.empty() && std::ranges::equal(cold, theirs, same_floats) && !are_constant(cold)) {
    return std::nullopt;
  }
  try {
    return check_layers(setup.baseline->layers,
                        [&](const auto& around) { return run_seeded(cell, around); });
  } catch (const Stopped&) {
    throw;
  } catch (const ProcessLost&) {
    throw;
  } catch (const std::exception& error) {
    result.notes["layers"] = fmt::format(
        "not compared, so the final outputs decide: a run on the baseline's values failed ({})",
        first_line(message_of(error)));
    return std::nullopt;
  }
}

/// Where only the kernel seems to differ, its calls stand for the outputs. But a pipeline may do
/// other work by the backend's name, which shows when it is given the baseline's kernel.
std::optional<std::string> other_work_than_kernel(BoundCell& cell, const CheckSetup& setup,
                                                  const CheckContext& context) {
  const attention::Selection& own = cell.selection();
  if (setup.baseline == nullptr || !setup.baseline->repeats || cell.is_one_call() ||
      own->layouts_read || rank_from_environment() ||
      !compare_outputs(context.outputs, context.baseline, context.dtype)) {
    return std::nullopt;
  }
  const attention::Selection theirs = setup.baseline_kernel != nullptr
                                          ? attention::detail::choose(*setup.baseline_kernel)
                                          : nullptr;
  if (theirs) {
    theirs->params = own->params;
  }
  const attention::Scope scope(theirs);
  const Outputs outputs = run_seeded(cell, {});
  // A plan that was made earlier keeps its kernel.
  const auto difference = cell.attention_calls() > 0
                              ? std::nullopt
                              : compare_outputs(outputs, context.baseline, context.dtype);
  return difference ? std::optional("even on the baseline's kernel, " + *difference) : std::nullopt;
}

/// Why the outputs are wrong. Records what they lose either way.
std::optional<std::string> check_outputs(BoundCell& cell, const CheckSetup& setup,
                                         const AuditedRun& run, CheckEvidence& evidence,
                                         CellResult& result) {
  const auto tolerance = tolerance_of(cell.cell().backend);
  if (tolerance) {
    result.metrics["tolerance"] = {*tolerance};
  }
  std::map<std::string, Metric> measured;
  const auto part_dtype = coarser(cell.parts().coarsest(), setup.baseline_part_dtype);
  const at::ScalarType theirs =
      setup.baseline != nullptr ? setup.baseline->precision : run.precision;
  result.coarser = epsilon_of(run.precision) > epsilon_of(theirs);
  result.differs = run.is_only_lossy;
  const CheckContext context{
      run.outputs,
      setup.baseline != nullptr ? setup.baseline->outputs : run.outputs,
      cell.lap(),
      coarser(coarser(run.precision, theirs), part_dtype).value(),
      run.calls > 0 && !run.backward &&
          (setup.same_but_for_kernel || cell.kernel_swap() != cell.selection().get()),
      sum_of(tolerance, setup.baseline_tolerance),
      &measured,
      part_dtype,
      &evidence};
  std::optional<std::string> fault = run.fault;
  // The audit looks at a sample of the calls, and so may have met a later layer than the first.
  if (fault && evidence.layers && evidence.layers->fault) {
    fault = fmt::format("{}; {}", *evidence.layers->fault, *fault);
  }
  if (!fault && !setup.check) {
    fault = output_not_finite(run.outputs, setup.baseline);
  }
  if (!fault && setup.baseline_is_other_build) {
    fault = changed_output_dtype(run.outputs, setup.baseline->outputs);
  }
  if (!fault) {
    {
      const OperatorsSwapped swapped;  // a check may run the model again
      fault = setup.check ? setup.check(context) : cell.trial().check(context);
    }
    fault = fault ? fault : past_own_tolerance(cell, setup, context);
    if (!fault && context.kernel_only && !setup.check && measured.empty()) {
      fault = other_work_than_kernel(cell, setup, context);
    }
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
  result.differs = result.differs || evidence.differs;
  record_loss(result, std::move(measured), run.accuracy,
              !context.kernel_only || tolerance || result.differs);
  return fault;
}

/// A model in training mode drops values by chance, so two runs that draw otherwise cannot agree.
void record_fault(const std::string& fault, const AuditedRun& run, const Baseline* baseline,
                  CellResult& result) {
  result.status = Status::wrong;
  result.reason = fault;
  if (baseline == nullptr || run.fault || run.backward) {
    return;
  }
  if (baseline->ran_dropout) {
    result.status = Status::failed;
    result.reason = fmt::format(
        "it cannot be checked: the baseline {} ran dropout, so its model is in training mode. Call "
        "eval() on it",
        baseline->backend);
  } else if (run.ran_dropout) {
    result.reason = "it ran dropout, so its model is in training mode: " + fault;
  }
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

Baseline check_cell(BoundCell& cell, const CheckSetup& setup, CellResult& result) {
  const BoundCell::BackendScope backend_scope(cell);
  const std::map<std::string, Metric> of_cold_run = cell.log().figures();
  // First, so that a trial's own check finds the trial as the checked run left it.
  CheckEvidence evidence{findings_in_layers(cell, setup, result), !setup.options.quality.empty()};
  if (evidence.layers) {
    result.layers = evidence.layers->errors;
    result.notes["layers"] = evidence.layers->coverage;
  }
  SeededDefaults seeded(cell.cell().device, cell.cell().seed);
  // Ranks must make the same runs, which the layer check does not promise.
  AuditedRun run =
      run_checked(cell, setup.options, setup.records_layers && !rank_from_environment(), result);
  const bool is_random = seeded.were_drawn_from();
  // The default generators are seeded for this run alone, so the cold run drew other values.
  if (!cell.log().outputs_vary() &&
      (is_random || cell.watch().cold_run_gave(run.outputs, cell.precision()))) {
    result.outputs = fingerprints_of(run.outputs);
  }
  cell.watch().arm(setup.check ? Outputs() : run.outputs, !run.noisy && !is_random,
                   cell.cell().seed);
  if (const auto fault = check_outputs(cell, setup, run, evidence, result)) {
    record_fault(*fault, run, setup.baseline, result);
  } else if (!run.accuracy && run.calls == 0 && result.layers.empty() && run.layers.calls.empty() &&
             !setup.check) {
    result.no_outputs = run.outputs.empty();
    result.constant_outputs = are_constant(run.outputs);
  }
  if (setup.baseline != nullptr && (result.status == Status::wrong || is_lossy(result))) {
    result.excerpts = excerpts_of(run.outputs, setup.baseline->outputs, evidence.detokenize);
  }
  if (result.no_outputs) {
    result.notes["check"] = "none: the pipeline returns nothing";
  }
  if (setup.baseline != nullptr && setup.baseline->repeats && evidence.compared_all &&
      !setup.check) {
    cell.watch().hold_the_rest(
        run.outputs, result.metric(result.differs ? "error" : "tolerance").value_or(0), is_random);
  }
  keep_checked_figures(cell.log(), of_cold_run, result);
  const bool repeats =
      !cell.log().outputs_vary() && (is_random || cell.watch().holds_all(run.outputs));
  return {result.backend, std::move(run.outputs), run.precision,
          repeats,        run.ran_dropout,        std::move(run.layers)};
}

std::optional<std::string> why_unused(BoundCell& cell) {
  const Backend& backend = cell.cell().backend;
  // `native` asks for no change, so it needs no attention call to have had its effect.
  // `cudnn` is one name for an attention kernel and a convolution, of which a case needs one.
  const auto bears_its_name = [&](const auto& other) {
    return other->name == backend.attention->name;
  };
  if (cell.selection() && cell.selection()->calls == 0 && !cell.selection()->is_native &&
      std::ranges::none_of(backend.replacements, bears_its_name) &&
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
