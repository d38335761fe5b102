// The libtorch side of the CUDA kernel in warp_cuda_launch.cu.
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include <cmath>

#include "kernels.hpp"
#include "warp_cuda_launch.hpp"

namespace example {
namespace {

DeviceTensor on_device(const at::Tensor& tensor) {
  return {tensor.data_ptr<float>(), tensor.size(1),   tensor.size(2),   tensor.size(3),
          tensor.stride(0),         tensor.stride(1), tensor.stride(2), tensor.stride(3)};
}

}  // namespace

at::Tensor warp_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                          const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                          std::optional<double> scale, bool /*enable_gqa*/) {
  // torchlap counts these as skips, with the message as the reason.
  TORCH_CHECK_NOT_IMPLEMENTED(!mask && dropout == 0, "example::warp takes no mask and no dropout");
  TORCH_CHECK_NOT_IMPLEMENTED(value.size(3) <= kMaxWarpHead,
                              "example::warp takes head sizes up to 256");
  const c10::cuda::CUDAGuard guard(query.device());
  const at::Tensor q = query.to(at::kFloat);
  const at::Tensor k = key.to(at::kFloat);
  const at::Tensor v = value.to(at::kFloat);
  const at::Tensor output = q.new_empty({q.size(0), q.size(1), q.size(2), v.size(3)});
  const WarpCall call{on_device(q), on_device(k),
                      on_device(v), on_device(output),
                      q.size(0),    static_cast<float>(scale.value_or(1 / std::sqrt(q.size(3)))),
                      is_causal};
  C10_CUDA_CHECK(launch_warp_attention(call, c10::cuda::getCurrentCUDAStream()));
  return output.to(query.scalar_type());
}

TORCH_LIBRARY_FRAGMENT(example, library) {
  library.def(
      "warp(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
      "bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor");
  library.impl("warp", c10::DispatchKey::CUDA, warp_attention);
}

}  // namespace example
