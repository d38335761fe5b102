#include "run/cudnn_shapes.hpp"

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include "attention/kernels/builtin.hpp"

namespace torchlap::detail {

at::Tensor CudnnShapes::run(const attention::detail::Call& call, const attention::Kernel& kernel) {
  if (!call.problem.device.is_cuda() || !attention::detail::is_builtin(kernel)) {
    return call.run();
  }
  std::set<std::string> ran{kernel.name};
  attention::detail::native_choices() = &ran;
  const auto stop_noting =
      c10::make_scope_exit([] { attention::detail::native_choices() = nullptr; });
  at::Tensor output = call.run();
  if (ran.contains("cudnn")) {
    const std::scoped_lock lock(mutex_);
    shapes_.insert({call.problem.batch, call.problem.q_length, call.problem.kv_length});
  }
  return output;
}

std::optional<std::string> CudnnShapes::warning() const {
  constexpr std::size_t kFewShapes = 8;
  const std::scoped_lock lock(mutex_);
  if (shapes_.size() <= kFewShapes) {
    return std::nullopt;
  }
  return fmt::format(
      "a run gives cuDNN attention {} shapes. It builds a plan for each new one, which can take "
      "tenths of a second and is in no sample: see cold_time. TORCH_CUDNN_SDPA_DEPRIORITIZED=1 "
      "keeps libtorch from choosing cuDNN",
      shapes_.size());
}

}  // namespace torchlap::detail
