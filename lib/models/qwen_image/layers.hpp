#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>

#include "models/checkpoint/weights.hpp"
#include "models/decoder/linear.hpp"

namespace torchlap::models::qwen_image {

/// `NAME.weight` and `NAME.bias`.
Linear load_linear(Weights& weights, const std::string& name, std::int64_t in, std::int64_t out);

/// 1 / sqrt(mean(x^2) + epsilon) over the last dimension, which is kept; in fp32 at least.
at::Tensor inverse_rms(const at::Tensor& x, double epsilon);

}  // namespace torchlap::models::qwen_image
