#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

// No libtorch header is here, so that nvcc takes seconds.
namespace example {

inline constexpr int kMaxWarpHead = 256;

/// An fp32 tensor [batch, heads, length, dim] on the device, with strides in elements.
struct DeviceTensor {
  float* data;
  std::int64_t heads, length, dim;
  std::int64_t batch_stride, head_stride, token_stride, dim_stride;
};

struct WarpCall {
  DeviceTensor query, key, value, output;
  std::int64_t batch;
  float scale;
  bool is_causal;
};

cudaError_t launch_warp_attention(const WarpCall& call, cudaStream_t stream);

}  // namespace example
