#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

// Each has the signature and the semantics of at::scaled_dot_product_attention.
namespace example {

/// The operator example::tiled, which also takes the size of its tiles.
at::Tensor tiled_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                           std::optional<double> scale, bool enable_gqa);

/// The operator example::int8, which is lossy.
at::Tensor int8_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                          const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                          std::optional<double> scale, bool enable_gqa);

/// The operator example::warp. It takes no mask.
at::Tensor warp_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                          const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                          std::optional<double> scale, bool enable_gqa);

}  // namespace example
