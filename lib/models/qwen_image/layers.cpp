#include "models/qwen_image/layers.hpp"

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

namespace torchlap::models::qwen_image {

Linear load_linear(Weights& weights, const std::string& name, std::int64_t in, std::int64_t out) {
  return {weights.get(name + ".weight", {out, in}), weights.get(name + ".bias", {out})};
}

at::Tensor inverse_rms(const at::Tensor& x, double epsilon) {
  // A norm reads x once, where x.pow(2).mean() would first write a tensor as large.
  const at::Tensor norm =
      at::linalg_vector_norm(x, 2, {-1}, /*keepdim=*/true, at::toOpMathType(x.scalar_type()));
  return at::full_like(norm, epsilon)
      .addcmul_(norm, norm, 1.0 / static_cast<double>(x.size(-1)))
      .rsqrt_();
}

}  // namespace torchlap::models::qwen_image
