#pragma once

#include <memory>

#include "torchlap/core/params.hpp"

// libtorch's process-wide settings that choose how CUDA multiplies and convolves.
namespace torchlap::detail {

/// `tf32_matmul`, `tf32_convolution` and `cudnn_benchmark`, as they are now.
Params math_mode();

/// Whether CUDA may now use TF32 in matrix products or, if `in_convolutions`, in either.
bool allows_tf32(bool in_convolutions);

/// Applies the parameters `tf32` and `cudnn_benchmark` until the result is destroyed. It is null if
/// there is neither.
std::shared_ptr<void> apply_math_mode(const Params& params);

}  // namespace torchlap::detail
