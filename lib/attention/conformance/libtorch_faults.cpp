#include "attention/conformance/libtorch_faults.hpp"

#include <torch/version.h>

#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"
#include "calls/observer.hpp"
#include "calls/swap.hpp"

namespace torchlap::attention::detail {

std::optional<std::string> libtorch_fault(const Kernel& kernel, const Problem& problem,
                                          const Inputs& inputs, EmptyRows empty_rows) {
  if (!is_native(kernel) || !problem.device.is_cuda() || !is_dense(problem.layout)) {
    return std::nullopt;
  }
  const SdpaMask given = sdpa_mask(problem, mask_on_device(problem));
  if (!given.mask) {
    return std::nullopt;
  }
  torchlap::detail::NativeChoices choices;
  plan(kernel, problem)(inputs.query, inputs.key, inputs.value);
  if (TORCH_VERSION_MINOR < 12 && empty_rows == EmptyRows::zero &&
      choices.names.contains("cudnn") && given.mask->scalar_type() == at::kBool) {
    return "a known fault of libtorch before 2.12: it gives cuDNN a bool mask as -65504, so a "
           "query that sees no key is not zero, and a hidden key with a huge score is seen";
  }
  const std::int64_t heads = problem.layout == Layout::bhsd ? 1 : 2;
  if (TORCH_VERSION_MINOR < 14 && choices.names.contains("efficient") && problem.q_length > 1 &&
      problem.q_length % 32 == 1 && given.mask->size(2) > 1 && inputs.key.stride(heads) == 0 &&
      inputs.value.stride(heads) == 0) {
    return "a known fault of libtorch before 2.14: where the heads of keys have a stride of 0, its "
           "efficient kernel reads another row of the mask for the last query";
  }
  return std::nullopt;
}

bool meets_scale_fault(const Problem& problem, const std::function<void()>& call) {
  if (scale_of(problem) > 0 || problem.causal == Causal::none) {
    return false;
  }
  bool is_fused = false;
  const auto note = [&](const torchlap::detail::OperatorCall& one) {
    is_fused = is_fused || (one.name.starts_with("aten::_") && !one.name.ends_with("math") &&
                            one.name.find("attention") != std::string_view::npos);
  };
  torchlap::detail::observe_operators({note}, call);
  return is_fused;
}

}  // namespace torchlap::attention::detail
