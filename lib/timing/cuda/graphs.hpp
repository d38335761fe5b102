#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "torchlap/timing/device.hpp"

namespace torchlap::detail {

GraphCapturer cuda_capturer(c10::Device device, const std::vector<at::Generator>& generators);

/// Makes the copy at once, and has the graph keep it. Nothing unless this thread is inside a
/// capturer.
std::optional<at::Tensor> upload_outside_capture(const at::Tensor& host, c10::Device device);

}  // namespace torchlap::detail
