#include "attention/conformance/libtorch_faults.hpp"

#include <c10/util/ScopeExit.h>
#include <torch/version.h>

#include "attention/kernels/builtin.hpp"
#include "attention/masks.hpp"

namespace torchlap::attention::detail {

std::optional<std::string> libtorch_fault(const Kernel& kernel, const Problem& problem,
                                          const Inputs& inputs) {
  constexpr bool kHasFiniteCudnnMask = TORCH_VERSION_MINOR < 12;
  if (!kHasFiniteCudnnMask || !is_native(kernel) || !problem.device.is_cuda() ||
      !is_dense(problem.layout)) {
    return std::nullopt;
  }
  const SdpaMask given = sdpa_mask(problem, mask_on_device(problem));
  if (!given.mask || given.mask->scalar_type() != at::kBool) {
    return std::nullopt;
  }
  std::set<std::string> chosen;
  native_choices() = &chosen;
  const auto stop_noting = c10::make_scope_exit([] { native_choices() = nullptr; });
  plan(kernel, problem)(inputs.query, inputs.key, inputs.value);
  if (!chosen.contains("cudnn")) {
    return std::nullopt;
  }
  return "a known fault of libtorch before 2.12: it gives cuDNN a bool mask as -65504, so a query "
         "that sees no key is not zero, and a hidden key with a huge score is seen";
}

}  // namespace torchlap::attention::detail
