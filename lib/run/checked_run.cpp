#include "run/checked_run.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "calls/audit.hpp"
#include "calls/float_survey.hpp"
#include "calls/observer.hpp"
#include "checks/loss.hpp"
#include "core/files.hpp"
#include "run/escaped_attention.hpp"
#include "workers/ranks.hpp"

namespace torchlap::detail {
namespace {

/// Adds what one audit found to the findings of the run.
void add_findings(AuditedRun& run, const Audit& audit, bool may_be_lossy) {
  const bool is_only_lossy = audit.is_only_lossy() && may_be_lossy;
  run.is_only_lossy = run.is_only_lossy || is_only_lossy;
  run.fault = run.fault || is_only_lossy ? run.fault : audit.fault();
  if (const std::optional<Accuracy> accuracy = audit.accuracy()) {
    run.accuracy = run.accuracy.value_or(*accuracy);
    run.accuracy->keep_worst(*accuracy);
  }
  run.noisy = run.noisy || audit.saw_noise();
}

AuditedRun run_audited(BoundCell& cell, const StudyOptions& options, bool again,
                       const Around& around, CellResult& result) {
  const fs::path failing_call =
      options.call_folder / fmt::format("{}.{}.safetensors", file_name_for(result.workload),
                                        file_name_for(result.backend));
  const std::optional<double> tolerance = tolerance_of(cell.cell().backend);
  std::map<const Swap*, Audit> audits;
  for (Swap* const swap : cell.swaps()) {
    audits.try_emplace(
        swap, *swap,
        AuditOptions{.tolerance = tolerance,
                     .cost = swap->audit_cost,
                     .brief = again,
                     .in_step = rank_from_environment().has_value(),
                     .owns_inputs = cell.is_one_call() && swap == cell.kernel_swap(),
                     .seed = cell.cell().seed + (again ? 1 : 0),
                     .failing_call = options.save_failing_calls ? failing_call : fs::path()});
  }
  AuditedRun run;
  const Swap* const kernel = cell.kernel_swap();
  const auto count_calls = [&](const std::function<void()>& once) {
    const std::int64_t before = kernel->calls;
    runs_compiled_code([&] { around(once); });
    run.calls = kernel->calls - before;
  };
  run.backward = runs_backward_pass([&] {
    run.outputs = cell.run_untimed(kernel != nullptr ? Around(count_calls) : around, !again);
  });
  for (const Swap* swap : cell.swaps()) {
    const Audit& audit = audits.at(swap);
    add_findings(run, audit, !options.quality.empty() && !tolerance);
    if (const std::string chosen = audit.chosen_kernels(); !chosen.empty() && !again) {
      result.kernel = result.notes["kernel"] = chosen;
    }
  }
  for (const std::shared_ptr<Site>& site : again ? Sites().all : cell.sites()) {
    site->audited = site->latest;
    site->checked_calls = audits.at(site.get()).checked_calls();
    if (run.backward && site->cut_gradients && !run.fault) {
      run.fault = fmt::format("the run computes gradients, and {} passes none back",
                              site->replacement->name);
    }
  }
  if (run.fault && options.save_failing_calls) {
    result.notes.try_emplace("failing_call", failing_call.string());
  }
  return run;
}

/// Compiled code hides a kernel's calls, so they are audited in a run without it.
void audit_uncompiled(BoundCell& cell, const StudyOptions& options, AuditedRun& run,
                      CellResult& result) {
  const attention::Selection& attention = cell.selection();
  const bool is_in_graph =
      attention && !attention->is_native && attention->calls > 0 && run.calls == 0;
  if (run.fault || !(is_in_graph || std::ranges::any_of(cell.sites(), [](const auto& site) {
                       return site->is_compiled_in || site->was_recorded;
                     }))) {
    return;
  }
  std::vector<SiteCounts> compiled;
  std::ranges::transform(cell.sites(), std::back_inserter(compiled), &Site::latest);
  const std::shared_ptr<void> uncompiled = cell.without_compiling();
  const AuditedRun plain = run_audited(cell, options, false, follow_layers, result);
  for (std::size_t i = 0; i < compiled.size(); ++i) {
    cell.sites()[i]->latest = compiled[i];
  }
  run.fault = plain.fault;
  run.is_only_lossy = run.is_only_lossy || plain.is_only_lossy;
  run.accuracy = plain.accuracy;
}

/// A tensor subclass can put off its work until it is read, which no timer sees.
std::optional<std::string> deferred_work_in(const Outputs& outputs) {
  // Wrappers such as DTensor take a few operators to copy their values.
  constexpr int kOperatorsOfACopy = 12;
  for (const Outputs::value_type& named : outputs) {
    const at::Tensor& output = named.second;
    if (!output.defined() || !output.unsafeGetTensorImpl()->is_python_dispatch()) {
      continue;
    }
    int operators = 0;
    observe_operators({[&](const OperatorCall&) { ++operators; }},
                      [&] { static_cast<void>(output.detach().clone()); });
    if (operators > kOperatorsOfACopy) {
      return fmt::format("the output '{}' is computed only when it is read, after the timing",
                         named.first);
    }
  }
  return std::nullopt;
}

}  // namespace

Outputs copy_of(Outputs outputs) {
  for (auto& [name, tensor] : outputs) {
    if (tensor.defined()) {
      tensor = tensor.detach().clone();
    }
  }
  return outputs;
}

AuditedRun run_checked(BoundCell& cell, const StudyOptions& options, bool records_layers,
                       CellResult& result) {
  FloatSurvey floats;
  LayerRecord layers;
  const auto watch = [&](const std::function<void()>& once) {
    if (records_layers) {
      layers = record_layers([&] { floats.watch(once); }, cell.cell().seed);
    } else if (!cell.sites().empty()) {
      follow_layers([&] { floats.watch(once); });
    } else {
      floats.watch(once);
    }
  };
  AuditedRun run = run_audited(cell, options, false, watch, result);
  run.fault = run.fault ? run.fault : deferred_work_in(run.outputs);
  run.outputs = copy_of(std::move(run.outputs));
  if (floats.ran_compiled_code) {
    audit_uncompiled(cell, options, run, result);
  }
  run.precision = floats.precision(cell.cell().dtype, run.outputs);
  cell.checked_operators = floats.ran_compiled_code ? 0 : floats.outermost_operators;
  cell.has_compiled_code = floats.ran_compiled_code;
  cell.checked_precision = run.precision;
  run.ran_dropout = floats.ran_dropout;
  run.layers = std::move(layers);
  return run;
}

std::optional<std::string> audit_again(BoundCell& cell, const StudyOptions& options,
                                       CellResult& result) {
  // A run of a long pipeline is too dear to spend on a kernel that is known to keep no state.
  if (std::ranges::all_of(cell.swaps(), &Swap::is_builtin)) {
    return std::nullopt;
  }
  const AuditedRun run = run_audited(
      cell, options, true,
      cell.sites().empty() ? Around([](const auto& once) { once(); }) : follow_layers, result);
  if (run.is_only_lossy && !result.differs) {
    return "the kernel errs by more than it did in its check";
  }
  return run.fault;
}

}  // namespace torchlap::detail
