#include "run/part_effects.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "calls/float_survey.hpp"
#include "calls/observer.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

/// What the operators of one run were called with.
struct RunSurvey {
  void enter(const OperatorCall& call);

  FloatSurvey floats;
  // Of the outermost operators.
  Tally<bool> inference_modes;
  /// Whether they ran in an InferenceMode that is not the backend's.
  Tally<bool> in_own_inference_mode;
  Tally<int> threads;
  bool works_on_cpu = false;

  Outputs outputs;
  /// The dtypes in which an operator called itself again, which is how autocast runs it.
  std::set<at::ScalarType> recalled_in;
  /// TorchScript converts the operands by an operator of its own.
  bool script_autocasts = false;
  std::vector<std::string> open_operators;
};

void RunSurvey::enter(const OperatorCall& call) {
  std::string name(call.name);
  open_operators.resize(call.depth);
  const bool outermost = call.depth == 0;
  Tally<at::ScalarType> own;
  for (const c10::IValue& operand : call.arguments) {
    if (operand.isTensor()) {
      const at::Tensor& tensor = operand.toTensor();
      tally_floats(operand, own);
      works_on_cpu =
          works_on_cpu || (outermost && tensor.defined() && tensor.is_cpu() && tensor.dim() > 0);
    }
  }
  if (outermost) {
    ++inference_modes[c10::InferenceMode::is_enabled()];
    ++in_own_inference_mode[c10::InferenceMode::is_enabled() &&
                            !c10::AutogradState::get_tls_state().get_multithreading_enabled()];
    ++threads[at::get_num_threads()];
  } else if (name == open_operators.back() && own.size() == 1) {
    recalled_in.insert(own.commonest().value());
  }
  script_autocasts = script_autocasts || name == "aten::_autocast_to_reduced_precision";
  open_operators.push_back(std::move(name));
}

RunSurvey survey_run(BoundCell& cell) {
  RunSurvey survey;
  const bool was_in_inference_mode = c10::InferenceMode::is_enabled();
  const BoundCell::BackendScope backend_scope(cell);
  // Each InferenceMode clears this flag, which only a backward pass reads, and restores it at its
  // end. So it shows where the pipeline enters another.
  if (!was_in_inference_mode && c10::InferenceMode::is_enabled()) {
    c10::AutogradState::get_tls_state().set_multithreading_enabled(true);
  }
  const OperatorObserver observer{.start = [&](const OperatorCall& call) { survey.enter(call); },
                                  .wants_arguments = true};
  survey.outputs = cell.run_untimed(
      [&](const auto& run) { survey.floats.watch([&] { observe_operators(observer, run); }); });
  if (survey.threads.empty()) {
    ++survey.threads[at::get_num_threads()];
  }
  return survey;
}

// Each of these says why its part took no effect, or gives "".

std::string dtype_fault(const BoundCell& cell, const RunSurvey& survey) {
  const at::ScalarType wanted = cell.parts().dtype.value();
  const auto ran = survey.floats.dtype_that_ran(wanted, cell.parts().autocast, survey.outputs);
  if (ran == wanted) {
    return "";
  }
  return fmt::format(
      "{}. The pipeline must follow its cell's dtype, or give a second copy of its weights "
      "(Study::study_for_dtype); a kernel case that names a dtype keeps it",
      ran ? "the run was in " + dtype_name(*ran) : "no operator took floats");
}

std::string threads_fault(const BoundCell& cell, const RunSurvey& survey) {
  if (const int had = survey.threads.commonest().value(); had != cell.parts().threads) {
    return fmt::format("libtorch had {} during the run", had);
  }
  return cell.cell().device.is_cpu() || survey.works_on_cpu ? "" : "no operator ran on the CPU";
}

std::string autocast_fault(const BoundCell& cell, const RunSurvey& survey) {
  if (!cell.parts().autocast) {
    return "";
  }
  const at::ScalarType wanted = *cell.parts().autocast;
  if (!survey.script_autocasts && !survey.recalled_in.contains(wanted)) {
    return "the run called no operator that autocast converts";
  }
  return survey.floats.operands.size() == 1 && survey.floats.operands.contains(wanted)
             ? "the run is in that dtype anyway"
             : "";
}

std::string inference_mode_fault(const BoundCell& cell, const RunSurvey& survey) {
  const std::optional<bool> had = survey.inference_modes.commonest();
  if (!had) {
    return "the run called no operator";
  }
  const bool is_own = survey.in_own_inference_mode.commonest().value_or(false);
  return had == cell.parts().inference_mode && !is_own ? "" : "the pipeline sets the mode itself";
}

struct PartRule {
  const char* name;
  bool is_valid;
  const char* expected;
  std::string (*fault)(const BoundCell&, const RunSurvey&);
};

std::array<PartRule, 4> part_rules(const BuiltInParts& parts) {
  return {
      {{kDtypePart, parts.dtype.has_value(), "fp32, fp16, bf16 or fp64", dtype_fault},
       {kThreadsPart, parts.threads.has_value(), "from 1 to 4096", threads_fault},
       {kAutocastPart, parts.autocast.has_value() || parts.no_autocast, "bf16, fp16 or off",
        autocast_fault},
       {kInferenceModePart, parts.inference_mode.has_value(), "on or off", inference_mode_fault}}};
}

}  // namespace

std::optional<std::string> why_part_is_unused(BoundCell& cell) {
  const Workload& workload = cell.cell().workload;
  const std::vector<std::string> unread = workload.params.unread();
  const Params given = Params().update(workload.point).update(cell.cell().backend.params);
  std::optional<RunSurvey> survey;
  for (const PartRule& rule : part_rules(cell.parts())) {
    if (!given.contains(rule.name) || std::ranges::count(unread, rule.name) == 0) {
      continue;
    }
    const std::string value = given.get(rule.name, "");
    if (!rule.is_valid) {
      throw InputError(fmt::format("{} is '{}', but must be {}", rule.name, value, rule.expected));
    }
    if (!survey) {
      survey = survey_run(cell);
    }
    if (const std::string fault = rule.fault(cell, *survey); !fault.empty()) {
      return fmt::format("{}={} took no effect: {}", rule.name, value, fault);
    }
    workload.params.get(rule.name, "");
  }
  return std::nullopt;
}

}  // namespace torchlap::detail
