#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "models/decoder/parallel.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/models/batching.hpp"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define TORCHLAP_WIDE_VECTORS __attribute__((target_clones("fma", "default")))
#else
#define TORCHLAP_WIDE_VECTORS
#endif

namespace torchlap::models {
namespace {

using attention::Problem;

/// One running sum over a thousand keys would round more than a matrix product does.
constexpr std::int64_t kKeysInPartialSum = 32;
constexpr std::int64_t kEight = 8;
using Eight = float __attribute__((vector_size(32), aligned(4), may_alias));

/// One query against its sequence's blocks. Each token's heads lie together.
struct SingleQuery {
  const float* query;  // [heads, head_dim]
  const float* keys;   // [slots, kv_heads, head_dim]
  const float* values;
  float* output;  // [heads, head_dim], zeroed
  const std::int32_t* blocks;
  std::int64_t first_key;
  std::int64_t end_key;
};

void softmax_in_place(std::span<float> scores, float scale) {
  std::ranges::for_each(scores, [&](float& score) { score *= scale; });
  const float highest = std::ranges::max(scores);
  double total = 0;
  for (float& score : scores) {
    score = std::exp(score - highest);
    total += score;
  }
  std::ranges::for_each(scores,
                        [share = static_cast<float>(1 / total)](float& score) { score *= share; });
}

TORCHLAP_WIDE_VECTORS void attend_single(const Problem& problem, const SingleQuery& call,
                                         std::vector<float>& scores) {
  const std::int64_t vectors = problem.head_dim / kEight;
  const std::int64_t heads = problem.heads;
  const std::int64_t kv_heads = problem.kv_heads;
  const std::int64_t group = heads / kv_heads;
  const std::int64_t length = call.end_key - call.first_key;
  const auto token_in = [&](const float* cache, std::int64_t index) {
    const std::int64_t key = call.first_key + index;
    const std::int64_t slot =
        call.blocks[key / problem.block_size] * problem.block_size + key % problem.block_size;
    return reinterpret_cast<const Eight*>(cache) + slot * kv_heads * vectors;
  };
  scores.assign(heads * (length + problem.head_dim), 0);
  auto* partial = reinterpret_cast<Eight*>(&scores[heads * length]);
  for (std::int64_t index = 0; index < length; ++index) {
    const Eight* key = token_in(call.keys, index);
    const auto* query = reinterpret_cast<const Eight*>(call.query);
    for (std::int64_t head = 0; head < heads; key += vectors) {
      for (const std::int64_t end = head + group; head < end; ++head, query += vectors) {
        Eight sum{};
        for (std::int64_t i = 0; i < vectors; ++i) {
          sum += query[i] * key[i];
        }
        scores[head * length + index] =
            (sum[0] + sum[4]) + (sum[1] + sum[5]) + ((sum[2] + sum[6]) + (sum[3] + sum[7]));
      }
    }
  }
  const double scale = problem.scale.value_or(1 / std::sqrt(static_cast<double>(problem.head_dim)));
  for (std::int64_t head = 0; head < heads; ++head) {
    softmax_in_place(std::span(scores).subspan(head * length, length), static_cast<float>(scale));
  }
  for (std::int64_t index = 0; index < length; ++index) {
    const Eight* value = token_in(call.values, index);
    Eight* output = partial;
    for (std::int64_t head = 0; head < heads; value += vectors) {
      for (const std::int64_t end = head + group; head < end; ++head, output += vectors) {
        const float weight = scores[head * length + index];
        for (std::int64_t i = 0; i < vectors; ++i) {
          output[i] += weight * value[i];
        }
      }
    }
    if ((index + 1) % kKeysInPartialSum == 0 || index + 1 == length) {
      for (std::int64_t i = 0; i < heads * vectors; ++i) {
        reinterpret_cast<Eight*>(call.output)[i] += partial[i];
        partial[i] = Eight{};
      }
    }
  }
}

/// Sequence `first` and those after it.
Problem tail_of(const Problem& problem, std::int64_t first) {
  Problem tail = problem;
  tail.batch -= first;
  tail.block_table = problem.block_table.slice(0, first);
  for (auto [offsets, longest] :
       {std::pair{&tail.q_offsets, &tail.q_length}, {&tail.kv_offsets, &tail.kv_length}}) {
    offsets->erase(offsets->begin(), offsets->begin() + first);
    std::ranges::for_each(*offsets,
                          [start = offsets->front()](std::int64_t& offset) { offset -= start; });
    *longest = 0;
    for (std::int64_t i = 0; i < tail.batch; ++i) {
      *longest = std::max(*longest, (*offsets)[i + 1] - (*offsets)[i]);
    }
  }
  return tail;
}

/// The leading sequences that have one query are decoded in place. The rest have enough work for
/// each key to repay a gather, and go to the flash kernel.
attention::Attend plan_paged(const Problem& problem) {
  if (!problem.device.is_cpu()) {
    throw Unsupported("paged runs only on the CPU; on CUDA, use flash_varlen");
  }
  const bool suits = problem.dtype == at::kFloat && problem.head_dim % kEight == 0 &&
                     problem.value_dim.value_or(problem.head_dim) == problem.head_dim &&
                     problem.causal != attention::Causal::top_left;
  std::int64_t singles = 0;
  while (suits && singles < problem.batch && problem.q_offsets[singles + 1] == singles + 1 &&
         problem.kv_offsets[singles + 1] > problem.kv_offsets[singles]) {
    ++singles;
  }
  attention::Attend rest;
  if (singles < problem.batch) {
    rest = attention::plan(*attention::find_kernel("flash_varlen"), tail_of(problem, singles));
  }
  if (singles == 0) {
    return rest;
  }
  return [problem, singles, rest, table = problem.block_table.contiguous()](
             const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    const at::Tensor queries = q.slice(0, 0, singles).contiguous();
    const at::Tensor keys = k.contiguous();
    const at::Tensor values = v.contiguous();
    const at::Tensor output = at::zeros_like(queries);
    const std::int64_t width = problem.heads * problem.head_dim;
    parallel_ranges(singles, 1, [&](std::int64_t begin, std::int64_t end) {
      std::vector<float> scores;
      for (std::int64_t i = begin; i < end; ++i) {
        const std::int64_t length = problem.kv_offsets[i + 1] - problem.kv_offsets[i];
        attend_single(
            problem,
            {queries.const_data_ptr<float>() + i * width, keys.const_data_ptr<float>(),
             values.const_data_ptr<float>(), output.mutable_data_ptr<float>() + i * width,
             table.const_data_ptr<std::int32_t>() + i * table.size(1),
             problem.window > 0 ? std::max<std::int64_t>(0, length - problem.window) : 0, length},
            scores);
      }
    });
    return rest ? at::cat({output, rest(q.slice(0, singles), k, v)}) : output;
  };
}

}  // namespace

attention::Kernel paged_kernel() { return {"paged", plan_paged, {attention::Layout::paged}}; }

}  // namespace torchlap::models
