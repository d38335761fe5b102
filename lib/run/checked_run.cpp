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

using Around = std::function<void(const std::function<void()>&)>;

AuditedRun run_audited(BoundCell& cell, const StudyOptions& options, bool again,
                       const Around& around, CellResult& result) {
  Swap* const swap = cell.swap();
  AuditedRun run;
  if (swap == nullptr) {
    run.backward = runs_backward_pass([&] { run.outputs = cell.run_untimed(around, true); });
    return run;
  }
  const fs::path failing_call =
      options.call_folder / fmt::format("{}.{}.safetensors", file_name_for(result.workload),
                                        file_name_for(result.backend));
  const std::optional<double> tolerance = tolerance_of(cell.cell().backend);
  Audit audit(*swap, {.tolerance = tolerance,
                      .cost = cell.audit_cost(),
                      .brief = again,
                      .in_step = rank_from_environment().has_value(),
                      .owns_inputs = cell.is_one_call(),
                      .seed = cell.cell().seed + (again ? 1 : 0),
                      .failing_call = options.save_failing_calls ? failing_call : fs::path()});
  const auto count_calls = [&](const std::function<void()>& once) {
    const std::int64_t before = swap->calls;
    runs_compiled_code([&] { around(once); });
    run.calls = swap->calls - before;
  };
  run.backward = runs_backward_pass([&] { run.outputs = cell.run_untimed(count_calls, !again); });
  if (const std::string chosen = audit.chosen_kernels(); !chosen.empty() && !again) {
    result.kernel = result.notes["kernel"] = chosen;
  }
  run.is_only_lossy = audit.is_only_lossy() && !options.quality.empty() && !tolerance;
  run.fault = run.is_only_lossy ? std::nullopt : audit.fault();
  run.accuracy = audit.accuracy();
  run.noisy = audit.saw_noise();
  if (run.fault && options.save_failing_calls) {
    result.notes.try_emplace("failing_call", failing_call.string());
  }
  return run;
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
    } else {
      floats.watch(once);
    }
  };
  AuditedRun run = run_audited(cell, options, false, watch, result);
  run.fault = run.fault ? run.fault : deferred_work_in(run.outputs);
  run.outputs = copy_of(std::move(run.outputs));
  run.precision = floats.precision(cell.cell().dtype, run.outputs);
  cell.checked_operators = floats.ran_compiled_code ? 0 : floats.outermost_operators;
  cell.checked_precision = run.precision;
  run.ran_dropout = floats.ran_dropout;
  run.layers = std::move(layers);
  return run;
}

std::optional<std::string> audit_again(BoundCell& cell, const StudyOptions& options,
                                       CellResult& result) {
  // A run of a long pipeline is too dear to spend on a kernel that is known to keep no state.
  if (cell.swap() == nullptr || cell.swap()->is_builtin) {
    return std::nullopt;
  }
  const AuditedRun run = run_audited(cell, options, true, [](const auto& once) { once(); }, result);
  if (run.is_only_lossy && !result.differs) {
    return "the kernel errs by more than it did in its check";
  }
  return run.fault;
}

}  // namespace torchlap::detail
