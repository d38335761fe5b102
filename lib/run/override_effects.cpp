#include "run/override_effects.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/hash.h>
#include <fmt/format.h>

#include <algorithm>

#include "attention/reference.hpp"
#include "calls/observer.hpp"
#include "run/switches.hpp"
#include "tensors/dtypes.hpp"
#include "tensors/seeded_defaults.hpp"
#include "timing/math_mode.hpp"
#include "torchlap/run/foreign_trial.hpp"
#include "torchlap/run/pipeline.hpp"
#include "workers/ranks.hpp"

namespace torchlap::detail {
namespace {

/// What one run did.
struct RunTrace {
  /// A hash of the operators that the model itself called, which its dtype seldom changes.
  std::size_t operators = 0;
  /// A hash of the operators inside those, and of libtorch's modes and switches.
  std::size_t details = 0;
  Outputs outputs{};
};

/// What differs between runs with and without an override.
struct OverrideEffect {
  bool operators = false;
  bool details = false;
  bool outputs = false;
  /// Two runs with the override differ too, which may hide its effect.
  bool is_noisy = false;

  bool any() const { return operators || details || outputs; }
};

/// torch.compile looks into its cache even where it compiles nothing.
bool is_cache_lookup(const OperatorCall& call) { return call.name.starts_with("TorchDynamo"); }

/// Each value is mixed in by itself. `c10::get_hash` alone adds small values, and two flags that
/// change places then cancel out.
template <class... Values>
void add_to_hash(std::size_t& hash, const Values&... values) {
  ((hash = c10::twang_mix64(c10::get_hash(hash, values))), ...);
}

void trace_operator(RunTrace& trace, const OperatorCall& call) {
  if (!is_cache_lookup(call)) {
    add_to_hash(call.depth == 0 ? trace.operators : trace.details, call.name);
    add_to_hash(trace.details, c10::GradMode::is_enabled(), c10::InferenceMode::is_enabled());
  }
}

RunTrace trace_run(BoundCell& cell) {
  const BoundCell::BackendScope backend_scope(cell);
  const SeededDefaults seeded(cell.cell().device, cell.cell().seed);
  RunTrace trace;
  for (const int value : read_switches()) {
    add_to_hash(trace.details, value);
  }
  const Outputs outputs = cell.run_untimed([&](const auto& run) {
    observe_operators({[&](const OperatorCall& call) { trace_operator(trace, call); }}, run);
  });
  for (const auto& [name, tensor] : outputs) {
    if (is_plain(tensor)) {
      trace.outputs[name] = tensor.detach().clone();
    }
  }
  return trace;
}

/// Outputs count as changed past the rounding of `precision`, or with none, by any amount.
OverrideEffect trace_difference(const RunTrace& a, const RunTrace& b,
                                std::optional<at::ScalarType> precision) {
  const auto same = [](const Outputs::value_type& one, const Outputs::value_type& other) {
    return one.first == other.first && identical(one.second, other.second);
  };
  return {.operators = a.operators != b.operators,
          .details = a.details != b.details,
          .outputs = precision ? compare_outputs(a.outputs, b.outputs, *precision).has_value()
                               : !std::ranges::equal(a.outputs, b.outputs, same)};
}

/// Null if the cell cannot be bound or run. A first run makes what later ones reuse.
std::unique_ptr<BoundCell> warm_cell(const OverrideSetup& setup, Backend backend) {
  try {
    std::unique_ptr<BoundCell> cell = setup.bind(std::move(backend));
    cell->run_cold(false);
    return cell;
  } catch (const Stopped&) {
    throw;
  } catch (const ProcessLost&) {
    throw;
  } catch (const std::exception&) {
    return nullptr;
  }
}

/// Nothing if the cell cannot run without that override.
std::optional<OverrideEffect> effect_of_override(BoundCell& cell, std::ptrdiff_t index,
                                                 const OverrideSetup& setup,
                                                 std::optional<at::ScalarType> precision) {
  Backend lacking = cell.cell().backend;
  lacking.overrides.erase(lacking.overrides.begin() + index);
  const std::unique_ptr<BoundCell> twin = warm_cell(setup, std::move(lacking));
  if (!twin) {
    return std::nullopt;
  }
  const RunTrace with = trace_run(cell);
  const OverrideEffect effect = trace_difference(with, trace_run(*twin), precision);
  // What differs between two runs with the override is not its doing.
  const OverrideEffect noise = trace_difference(with, trace_run(cell), precision);
  return OverrideEffect{.operators = effect.operators && !noise.operators,
                        .details = effect.details && !noise.details,
                        .outputs = effect.outputs && !noise.outputs,
                        .is_noisy = noise.any()};
}

bool misses_model(BoundCell& cell, std::ptrdiff_t index, const OverrideSetup& setup) {
  const std::optional<OverrideEffect> here = effect_of_override(cell, index, setup, std::nullopt);
  if (!here) {
    return setup.origin == ModelOrigin::copied_pipeline;
  }
  if ((here->any() && setup.origin == ModelOrigin::remade_study) ||
      (here->operators && here->outputs)) {
    return false;
  }
  if (!here->any() && setup.origin == ModelOrigin::copied_pipeline) {
    return true;
  }
  // One override can both set a mode, which reaches any model, and patch the study's own.
  const std::unique_ptr<BoundCell> original =
      index < std::ssize(setup.original.overrides) ? warm_cell(setup, setup.original) : nullptr;
  const std::optional<OverrideEffect> there =
      original ? effect_of_override(*original, index, setup, cell.precision()) : std::nullopt;
  return there && ((there->operators && !here->operators) || (there->outputs && !here->outputs));
}

}  // namespace

std::size_t digest_of_operators(const std::function<void()>& run) {
  std::size_t digest = 0;
  const auto add = [&](const auto&... values) { add_to_hash(digest, values...); };
  const auto end = [&](const OperatorCall& call) {
    if (is_cache_lookup(call)) {
      return;
    }
    add(call.name, c10::GradMode::is_enabled(), c10::InferenceMode::is_enabled(),
        at::get_num_threads());
    for (const c10::IValue& output : call.outputs) {
      const at::Tensor tensor = output.isTensor() ? output.toTensor() : at::Tensor();
      if (tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
          !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) {
        add(static_cast<int>(tensor.scalar_type()), tensor.sizes().vec(), tensor.strides().vec());
      }
    }
  };
  observe_operators({.end = end, .wants_outputs = true}, run);
  return digest;
}

std::optional<std::string> why_override_is_idle(BoundCell& cell, const OverrideSetup& setup) {
  // Python compares its context managers itself, and a run with no operator shows nothing.
  if (dynamic_cast<const ForeignTrial*>(&cell.trial()) != nullptr || cell.is_one_call() ||
      cell.checked_operators == 0 || cell.log().backend_took_effect() || rank_from_environment()) {
    return std::nullopt;
  }
  for (std::ptrdiff_t i = 0; i < std::ssize(cell.cell().backend.overrides); ++i) {
    if (const auto effect = effect_of_override(cell, i, setup, std::nullopt);
        effect && !effect->any() && !effect->is_noisy) {
      return "its override took no effect: the run has the same operators, modes and outputs "
             "without it. Where it acts in another way, the pipeline calls "
             "lap.backend_took_effect()";
    }
  }
  return std::nullopt;
}

std::optional<std::string> why_override_misses_model(BoundCell& cell, const OverrideSetup& setup) {
  for (std::ptrdiff_t i = 0; i < std::ssize(cell.cell().backend.overrides); ++i) {
    // A run that this rank makes alone could wait for the others for ever.
    if (rank_from_environment() ? setup.origin == ModelOrigin::copied_pipeline
                                : misses_model(cell, i, setup)) {
      return fmt::format(
          "its override or context manager is not seen to act on the {} model that runs. Make the "
          "model and the backend in one function, and give that to torchlap's main or to the "
          "study's study_for_dtype",
          dtype_name(cell.cell().dtype));
    }
  }
  return std::nullopt;
}

}  // namespace torchlap::detail
