#include "timing/math_mode.hpp"

#include <ATen/Context.h>

#include <optional>

namespace torchlap::detail {
namespace {

using at::Float32Op;

at::Float32Precision precision_of(Float32Op op) {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, op);
}

bool uses_tf32(Float32Op op) { return precision_of(op) == at::Float32Precision::TF32; }

/// libtorch keeps these twice, and throws when it finds the two at odds. These setters write both.
void allow_tf32(bool in_products, bool in_convolutions) {
  at::globalContext().setAllowTF32CuBLAS(in_products);
  at::globalContext().setAllowTF32CuDNN(in_convolutions);
}

class MathModeGuard {
 public:
  MathModeGuard(std::optional<bool> tf32, bool benchmark) : sets_tf32_(tf32.has_value()) {
    at::globalContext().setBenchmarkCuDNN(benchmark);
    if (tf32) {
      allow_tf32(*tf32, *tf32);
    }
  }
  MathModeGuard(const MathModeGuard&) = delete;
  MathModeGuard& operator=(const MathModeGuard&) = delete;
  ~MathModeGuard() {
    at::globalContext().setBenchmarkCuDNN(benchmark_);
    if (sets_tf32_) {
      allow_tf32(products_, convolutions_);
      at::globalContext().setFloat32Precision(at::Float32Backend::CUDA, Float32Op::RNN, recurrent_);
    }
  }

 private:
  bool sets_tf32_;
  bool benchmark_ = at::globalContext().benchmarkCuDNN();
  bool products_ = uses_tf32(Float32Op::MATMUL);
  bool convolutions_ = uses_tf32(Float32Op::CONV);
  at::Float32Precision recurrent_ = precision_of(Float32Op::RNN);
};

}  // namespace

bool allows_tf32(bool in_convolutions) {
  return uses_tf32(Float32Op::MATMUL) || (in_convolutions && uses_tf32(Float32Op::CONV));
}

Params math_mode() {
  return {{"tf32_matmul", uses_tf32(Float32Op::MATMUL)},
          {"tf32_convolution", uses_tf32(Float32Op::CONV)},
          {"cudnn_benchmark", at::globalContext().benchmarkCuDNN()}};
}

std::shared_ptr<void> apply_math_mode(const Params& params) {
  if (!params.contains("tf32") && !params.contains("cudnn_benchmark")) {
    return nullptr;
  }
  return std::make_shared<MathModeGuard>(
      params.contains("tf32") ? std::optional(params.get<bool>("tf32")) : std::nullopt,
      params.get("cudnn_benchmark", at::globalContext().benchmarkCuDNN()));
}

}  // namespace torchlap::detail
