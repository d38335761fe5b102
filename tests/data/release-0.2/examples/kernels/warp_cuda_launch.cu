// Attention with one warp for each query. The lanes share out the head's elements, and walk the
// keys together with an online softmax.
#include <cmath>

#include "warp_cuda_launch.hpp"

namespace example {
namespace {

constexpr int kLanes = 32;
constexpr int kWarpsInABlock = 4;
constexpr int kPerLane = kMaxWarpHead / kLanes;

__device__ float* token_of(const DeviceTensor& tensor, std::int64_t batch, std::int64_t head,
                           std::int64_t token) {
  return tensor.data + batch * tensor.batch_stride + head * tensor.head_stride +
         token * tensor.token_stride;
}

__device__ double sum_of_lanes(double part) {
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    part += __shfl_xor_sync(0xFFFFFFFFU, part, distance);
  }
  return part;
}

__global__ void attend(WarpCall call) {
  const DeviceTensor& q = call.query;
  const DeviceTensor& k = call.key;
  const DeviceTensor& v = call.value;
  const int lane = threadIdx.x;
  const std::int64_t row = static_cast<std::int64_t>(blockIdx.x) * kWarpsInABlock + threadIdx.y;
  if (row >= call.batch * q.heads * q.length) {
    return;  // a whole warp at once, so no shuffle waits for it
  }
  const std::int64_t token = row % q.length;
  const std::int64_t head = row / q.length % q.heads;
  const std::int64_t batch = row / q.length / q.heads;
  const std::int64_t kv_head = head / (q.heads / k.heads);
  const float* query = token_of(q, batch, head, token);

  // In fp32, sums that are rescaled at every key lose more than a naive softmax does.
  double peak = -INFINITY;
  double total = 0;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the members of std::array are host functions.
  double sums[kPerLane] = {};
  const std::int64_t keys = call.is_causal && token < k.length ? token + 1 : k.length;
  for (std::int64_t j = 0; j < keys; ++j) {
    const float* key = token_of(k, batch, kv_head, j);
    const float* value = token_of(v, batch, kv_head, j);
    double part = 0;
    for (int d = lane; d < q.dim; d += kLanes) {
      part += static_cast<double>(query[d * q.dim_stride]) * key[d * k.dim_stride];
    }
    const double score = sum_of_lanes(part) * call.scale;
    const double new_peak = fmax(peak, score);
    const double fade = exp(peak - new_peak);
    const double weight = exp(score - new_peak);
    peak = new_peak;
    total = total * fade + weight;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int d = lane + i * kLanes;
      if (d < v.dim) {
        sums[i] = sums[i] * fade + weight * value[d * v.dim_stride];
      }
    }
  }

  float* output = token_of(call.output, batch, head, token);
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const int d = lane + i * kLanes;
    if (d < v.dim) {
      output[d * call.output.dim_stride] = keys == 0 ? 0 : static_cast<float>(sums[i] / total);
    }
  }
}

}  // namespace

cudaError_t launch_warp_attention(const WarpCall& call, cudaStream_t stream) {
  const std::int64_t rows = call.batch * call.query.heads * call.query.length;
  if (rows > 0) {
    const auto blocks = static_cast<unsigned>((rows + kWarpsInABlock - 1) / kWarpsInABlock);
    attend<<<blocks, dim3(kLanes, kWarpsInABlock), 0, stream>>>(call);
  }
  return cudaGetLastError();
}

}  // namespace example
