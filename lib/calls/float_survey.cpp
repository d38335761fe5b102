#include "calls/float_survey.hpp"

#include <ATen/autocast_mode.h>
#include "calls/observer.hpp"
#include "tensors/dtypes.hpp"
#include "timing/math_mode.hpp"

namespace torchlap::detail {

void tally_floats(const c10::IValue& value, Tally<at::ScalarType>& floats) {
  const at::Tensor tensor = value.isTensor() ? value.toTensor() : at::Tensor();
  if (tensor.defined() && tensor.is_floating_point() && tensor.element_size() > 1 &&
      tensor.dim() > 0) {
    floats[tensor.scalar_type()] += tensor.sym_numel().maybe_as_int().value_or(0);
  }
}

at::ScalarType precision_in_force(const at::Tensor& tensor, bool convolves) {
  const at::ScalarType own = tensor.scalar_type();
  const at::DeviceType device = tensor.device().type();
  if (own != at::kFloat || !(tensor.is_cpu() || tensor.is_cuda())) {
    return own;
  }
  if (at::autocast::is_autocast_enabled(device)) {
    return at::autocast::get_autocast_dtype(device);
  }
  return tensor.is_cuda() && allows_tf32(convolves) ? at::kHalf : own;
}

void FloatSurvey::watch(const std::function<void()>& run) {
  const auto start = [this](const OperatorCall& call) {
    outermost_operators += call.depth == 0 ? 1 : 0;
    ran_compiled_code = ran_compiled_code || is_compiled_region(call);
    ran_dropout = ran_dropout || (call.name == "aten::dropout" && call.arguments.size() == 3 &&
                                  call.arguments[1].toDouble() > 0 && call.arguments[2].toBool());
    const bool multiplies = call.name.ends_with("mm") || call.name == "aten::linear" ||
                            call.name == "aten::matmul" || call.name.starts_with("aten::conv");
    const bool convolves = calls_cudnn(call);
    for (const c10::IValue& operand : call.arguments) {
      if (call.depth == 0) {
        tally_floats(operand, operands);
      }
      if (call.depth == 0 && multiplies) {
        tally_floats(operand, factors);
      }
      if (operand.isTensor() && operand.toTensor().defined() &&
          operand.toTensor().scalar_type() == at::kFloat) {
        mode = coarser(mode, precision_in_force(operand.toTensor(), convolves));
      }
    }
  };
  const auto end = [this](const OperatorCall& call) {
    for (const c10::IValue& result :
         call.depth == 0 ? call.outputs : c10::ArrayRef<c10::IValue>()) {
      tally_floats(result, results);
    }
  };
  observe_operators({start, end, /*wants_arguments=*/true, /*wants_outputs=*/true}, run);
}

at::ScalarType FloatSurvey::precision(at::ScalarType expected, const Outputs& outputs) const {
  const bool had_expected =
      ran_compiled_code || operands.contains(expected) || results.contains(expected);
  const at::ScalarType ran = dtype_that_ran(expected, std::nullopt, outputs).value_or(expected);
  return coarser(coarser(coarser(ran, factors.commonest()), mode), had_expected ? expected : ran)
      .value();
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
  return returned.commonest() == expected || factors.contains(expected) ? coarser(ran, expected)
                                                                        : ran;
}

}  // namespace torchlap::detail
