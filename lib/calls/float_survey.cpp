#include "calls/float_survey.hpp"

#include "calls/observer.hpp"
#include "tensors/dtypes.hpp"

namespace torchlap::detail {

void tally_floats(const c10::IValue& value, Tally<at::ScalarType>& floats) {
  const at::Tensor tensor = value.isTensor() ? value.toTensor() : at::Tensor();
  if (tensor.defined() && tensor.is_floating_point() && tensor.element_size() > 1 &&
      tensor.dim() > 0) {
    floats[tensor.scalar_type()] += tensor.sym_numel().maybe_as_int().value_or(0);
  }
}

void FloatSurvey::watch(const std::function<void()>& run) {
  const auto add = [this](const OperatorCall& call) {
    if (call.depth > 0) {
      return;
    }
    for (const c10::IValue& operand : call.arguments) {
      tally_floats(operand, operands);
    }
    for (const c10::IValue& result : call.outputs) {
      tally_floats(result, results);
    }
  };
  observe_operators({add, add, /*wants_arguments=*/true, /*wants_outputs=*/true}, run);
}

std::optional<at::ScalarType> FloatSurvey::dtype_that_ran(at::ScalarType expected,
                                                          std::optional<at::ScalarType> autocast,
                                                          const Outputs& outputs) const {
  const auto commonest = [&](Tally<at::ScalarType> floats) {
    if (autocast && autocast != expected) {
      floats.erase(*autocast);
    }
    return floats.commonest();
  };
  Tally<at::ScalarType> returned;
  for (const auto& [name, output] : outputs) {
    tally_floats(output, returned);
  }
  const auto ran = coarser(commonest(operands), commonest(results));
  return returned.commonest() == expected ? coarser(ran, expected) : ran;
}

}  // namespace torchlap::detail
