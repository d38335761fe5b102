// SiLU for contiguous fp32 rows on the CPU, as a stand-in for an operator of your own.
#include <ATen/ATen.h>
#include <torch/library.h>

#include <cmath>

namespace {

/// It has a planted bug: it takes any input to be contiguous.
at::Tensor silu_first_try(const at::Tensor& x) {
  TORCH_CHECK_NOT_IMPLEMENTED(x.is_cpu() && x.scalar_type() == at::kFloat, "only fp32 on the CPU");
  at::Tensor output = at::empty(x.sizes(), x.options());
  const auto* from = x.const_data_ptr<float>();
  auto* to = output.mutable_data_ptr<float>();
  for (std::int64_t i = 0; i < x.numel(); ++i) {
    to[i] = from[i] / (1 + std::exp(-from[i]));
  }
  return output;
}

at::Tensor silu(const at::Tensor& x) { return silu_first_try(x.contiguous()); }

}  // namespace

TORCH_LIBRARY_FRAGMENT(example, library) {
  library.def("silu_first_try(Tensor x) -> Tensor", silu_first_try);
  library.def("silu(Tensor x) -> Tensor", silu);
}
