#include "run/slow_paths.hpp"

#include <fmt/format.h>

#include "attention/binding/bound_kernel.hpp"
#include "attention/kernels/builtin.hpp"

namespace torchlap::detail {

at::Tensor SlowPaths::run(const attention::detail::Call& call) {
  const attention::Kernel& kernel = call.kernel;
  if (attention::detail::gets_causality_as_mask(kernel, call.problem)) {
    causality_as_mask_ = true;
  }
  if (!call.problem.device.is_cuda() || !attention::detail::is_builtin(kernel)) {
    return call.run();
  }
  NativeChoices choices;
  at::Tensor output = call.run();
  if (kernel.name == "cudnn" || choices.names.contains("cudnn")) {
    const std::scoped_lock lock(mutex_);
    cudnn_shapes_.insert({call.problem.batch, call.problem.q_length, call.problem.kv_length});
  }
  return output;
}

std::vector<Warning> SlowPaths::warnings() const {
  constexpr std::size_t kFewShapes = 8;
  const std::scoped_lock lock(mutex_);
  std::vector<Warning> warnings;
  if (cudnn_shapes_.size() > kFewShapes) {
    warnings.emplace_back(
        fmt::format(
            "a run gives cuDNN attention {} shapes. It builds a plan for each new one, which "
            "can take tenths of a second and is in no sample: see cold_time. "
            "TORCH_CUDNN_SDPA_DEPRIORITIZED=1 keeps libtorch from choosing cuDNN",
            cudnn_shapes_.size()),
        "cudnn_shapes");
  }
  if (causality_as_mask_) {
    warnings.emplace_back(
        "this kernel has no causal flag, so causal calls reach it as a whole mask, which may not "
        "be its fast path; call it from a function that takes is_causal");
  }
  return warnings;
}

}  // namespace torchlap::detail
