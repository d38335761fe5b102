#pragma once

#include "torchlap/attention/kernel.hpp"

#include "torchlap/export.hpp"

namespace torchlap::attention {

/// The signature of `at::scaled_dot_product_attention`.
using SdpaFunction = std::function<at::Tensor(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
    std::optional<double> scale, bool enable_gqa)>;

/// A BHSD kernel from a function with the semantics of `scaled_dot_product_attention`. Windows and
/// bottom-right alignment reach it as a mask.
TORCHLAP_API Kernel sdpa_kernel(std::string name, SdpaFunction function);

}  // namespace torchlap::attention
