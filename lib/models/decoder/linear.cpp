#include "models/decoder/linear.hpp"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include "calls/operators.hpp"
#include "models/decoder/parallel.hpp"
#include "tensors/autocast.hpp"

#if defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>
#include <array>
#endif

namespace torchlap::models {

#if defined(__x86_64__)
// Decoding multiplies a few rows by every weight. BLAS libraries first repack the weights, which
// for few rows costs more than the product. This kernel reads them once, where they lie.
namespace {

constexpr std::int64_t kFewRows = 64;
constexpr std::int64_t kLanes = 8;
/// A tile's 12 sums, 3 weights and 1 input fill AVX2's 16 registers.
constexpr int kTileRows = 4;
constexpr int kTileColumns = 3;
/// Multiply-adds below which a second thread costs more than it saves.
constexpr std::int64_t kGrainWork = std::int64_t{1} << 16U;

struct Product {
  const float* input;   // [rows, depth]
  const float* weight;  // [columns, depth]
  const float* bias;    // [columns], or null
  float* output;        // [rows, columns]
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

/// Where to prefetch, and how far to move on at each step of a tile.
struct Prefetch {
  std::uintptr_t address;
  std::uintptr_t stride;
};

using Lanes = float __attribute__((vector_size(32)));

/// The columns lie `gap` apart, so that from tile to tile each continues a long run through memory.
/// The processor follows those much better than the short runs of neighbouring columns.
template <int Rows, int Columns>
__attribute__((target("avx2,fma"))) void multiply_tile(const Product& p, std::int64_t row,
                                                       std::int64_t column, Prefetch& ahead) {
  const std::int64_t depth = p.depth;
  const std::int64_t gap = p.columns / Columns;
  const float* input = p.input + row * depth;
  const float* weight = p.weight + column * depth;
  std::uintptr_t address = ahead.address;
  const std::uintptr_t stride = ahead.stride;
  std::array<Lanes, std::size_t{Rows} * Columns> sums{};
  for (std::int64_t k = 0; k < depth; k += kLanes, address += stride) {
    std::array<Lanes, Columns> weights{};
#pragma GCC unroll 4
    for (int c = 0; c < Columns; ++c) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): unlike a pointer, it may lie past the weights.
      __builtin_prefetch(reinterpret_cast<const void*>(address + c * gap * depth * sizeof(float)));
      weights[c] = _mm256_loadu_ps(weight + c * gap * depth + k);
    }
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      Lanes values = _mm256_loadu_ps(input + r * depth + k);
      asm("" : "+x"(values));  // keeps it in a register, or each product would load it again
#pragma GCC unroll 4
      for (int c = 0; c < Columns; ++c) {
        sums[r * Columns + c] = _mm256_fmadd_ps(values, weights[c], sums[r * Columns + c]);
      }
    }
  }
  ahead.address = address;
#pragma GCC unroll 4
  for (int r = 0; r < Rows; ++r) {
    const Lanes* sum = &sums[r * Columns];
    const Lanes halves = _mm256_hadd_ps(_mm256_hadd_ps(sum[0], sum[1 % Columns]),
                                        _mm256_hadd_ps(sum[2 % Columns], sum[0]));
#pragma GCC unroll 4
    for (int c = 0; c < Columns; ++c) {
      p.output[(row + r) * p.columns + column + c * gap] =
          halves[c] + halves[c + 4] + (p.bias == nullptr ? 0 : p.bias[column + c * gap]);
    }
  }
}

/// All rows of some columns. Meanwhile it prefetches later columns' weights at an even pace, so
/// that memory is busy during every tile and not only the first.
template <int Columns>
void multiply_columns(const Product& p, std::int64_t column) {
  const std::int64_t tiles = (p.rows + kTileRows - 1) / kTileRows;
  Prefetch ahead{reinterpret_cast<std::uintptr_t>(p.weight + (column + 1) * p.depth),
                 (kLanes * sizeof(float) + tiles - 1) / tiles};
  constexpr std::array kTiles{multiply_tile<1, Columns>, multiply_tile<2, Columns>,
                              multiply_tile<3, Columns>, multiply_tile<4, Columns>};
  for (std::int64_t row = 0; row < p.rows; row += kTileRows) {
    kTiles[std::min<std::int64_t>(kTileRows, p.rows - row) - 1](p, row, column, ahead);
  }
}

bool suits_few_rows(const Linear& linear, const at::Tensor& input) {
  static const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const auto plain = [](const at::Tensor& tensor) {
    return tensor.is_cpu() && tensor.scalar_type() == at::kFloat && tensor.is_contiguous();
  };
  return has_avx2 && plain(input) && plain(linear.weight) &&
         (!linear.bias.defined() || plain(linear.bias)) && input.dim() == 2 && input.numel() > 0 &&
         input.size(0) <= kFewRows && input.size(1) == linear.weight.size(1) &&
         input.size(1) % kLanes == 0;
}

at::Tensor multiply_few_rows(const Linear& linear, const at::Tensor& input) {
  at::Tensor output = at::empty({input.size(0), linear.weight.size(0)}, input.options());
  const Product p{input.const_data_ptr<float>(),
                  linear.weight.const_data_ptr<float>(),
                  linear.bias.defined() ? linear.bias.const_data_ptr<float>() : nullptr,
                  output.mutable_data_ptr<float>(),
                  output.size(0),
                  output.size(1),
                  input.size(1)};
  const std::int64_t groups = p.columns / kTileColumns;
  parallel_ranges(groups, 1 + kGrainWork / (kTileColumns * input.numel()),
                  [&](std::int64_t begin, std::int64_t end) {
                    for (std::int64_t group = begin; group < end; ++group) {
                      multiply_columns<kTileColumns>(p, group);
                    }
                  });
  for (std::int64_t column = groups * kTileColumns; column < p.columns; ++column) {
    multiply_columns<1>(p, column);
  }
  return output;
}

}  // namespace
#endif

at::Tensor Linear::operator()(const at::Tensor& input) const {
#if defined(__x86_64__)
  if (suits_few_rows(*this, input) && !detail::autocast_is_on()) {
    // Breakdowns and traces then show the time where libtorch's own kernel would have it.
    RECORD_FUNCTION("aten::linear", (std::vector<c10::IValue>{input, weight}));
    return detail::as_operator(
        "aten::linear", [&] { return multiply_few_rows(*this, input); },
        [&] { return detail::Stack{input, weight, bias.defined() ? bias : c10::IValue()}; });
  }
#endif
  return at::linear(input, weight, bias);
}

}  // namespace torchlap::models
