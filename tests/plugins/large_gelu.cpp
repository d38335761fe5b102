// Once loaded, it makes every GELU on the CPU 1.4 times too large.
#include <ATen/ATen.h>
#include <torch/library.h>

namespace {

at::Tensor large_gelu(const at::Tensor& input, std::string_view approximate) {
  at::Tensor output = at::empty_like(input);
  return at::gelu_out(output, input, approximate).mul_(1.4);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CPU, library) { library.impl("gelu", large_gelu); }
