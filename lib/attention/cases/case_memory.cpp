#include "attention/cases/case_memory.hpp"

#include <ATen/ATen.h>

#include <cmath>
#include <limits>
#include <utility>

namespace torchlap::attention::detail {
namespace {

/// Elements of NaN on each side of an input. It keeps the input aligned as an allocation is.
constexpr std::int64_t kGuardElements = 4096;

std::int64_t far_width(std::int64_t tokens) {
  constexpr std::int64_t kAlignment = 64;
  return (static_cast<std::int64_t>(kFarElements) / tokens / kAlignment + 1) * kAlignment;
}

}  // namespace

at::Tensor CaseMemory::guarded(const at::DimVector& sizes, std::int64_t shift) {
  const std::int64_t count = c10::multiply_integers(sizes);
  return buffers_
      .emplace_back(at::full({count + 2 * kGuardElements}, std::numeric_limits<double>::quiet_NaN(),
                             options_))
      .narrow(0, kGuardElements + shift, count)
      .view(sizes);
}

at::Tensor CaseMemory::corner(const at::DimVector& sizes, const at::DimVector& whole) {
  at::Tensor part = guarded(whole);
  for (std::int64_t dim = 0; dim < part.dim(); ++dim) {
    part = part.narrow(dim, 0, sizes[dim]);
  }
  return part;
}

at::Tensor CaseMemory::allocate(at::DimVector sizes, View view) {
  switch (view) {
    case View::transposed:
      std::swap(sizes[sizes.size() - 3], sizes[sizes.size() - 2]);
      return guarded(sizes).transpose(-3, -2);
    case View::stepped:
      sizes.back() *= 2;
      return guarded(sizes).slice(-1, 0, sizes.back(), 2);
    case View::sliced: {
      at::DimVector whole = sizes;
      for (std::int64_t& size : whole) {
        size += 1;
      }
      // A different gap for each input, so that one's strides do not fit the next.
      whole.back() += 7 + 8 * std::ssize(buffers_);
      return corner(sizes, whole);
    }
    case View::unaligned:
      return guarded(sizes, 1);
    default:
      return guarded(sizes);
  }
}

Inputs CaseMemory::allocate_fused(const Problem& problem, View view, std::int64_t blocks) {
  const at::DimVector queries = query_sizes(problem, problem.head_dim);
  const at::DimVector keys = key_sizes(problem, problem.head_dim, blocks);
  const at::DimVector values = key_sizes(problem, value_dim_of(problem), blocks);
  const bool heads_first = problem.layout == Layout::bhsd;
  const bool paged = problem.layout == Layout::paged;
  const std::size_t token_dim = heads_first ? 2 : queries.size() - 3;
  const std::int64_t outer = keys.size() == 4 ? keys[0] : 1;
  const std::int64_t tokens = paged ? keys[1] : std::max(queries[token_dim], keys[token_dim]);
  const std::int64_t width =
      problem.heads * problem.head_dim + problem.kv_heads * (problem.head_dim + values.back());
  // [batch or blocks, tokens, width]. A paged cache has only keys and values in it. The gaps of a
  // far view are never touched, so on the CPU they take no memory.
  const at::Tensor fused =
      view == View::far
          ? at::empty({outer, tokens, std::max(width, far_width(outer * tokens))}, options_)
          : guarded({outer, tokens, width});
  if (view == View::far) {
    buffers_.push_back(fused.narrow(2, 0, width).zero_());
  }
  std::int64_t taken = 0;
  const auto take = [&](at::DimVector sizes) {
    if (heads_first) {
      std::swap(sizes[1], sizes[2]);
    }
    const std::int64_t own = sizes[sizes.size() - 2] * sizes.back();
    const at::Tensor part = fused.narrow(1, 0, sizes[sizes.size() - 3])
                                .narrow(2, std::exchange(taken, taken + own), own)
                                .view(sizes);
    return heads_first ? part.transpose(1, 2) : part;
  };
  return {paged ? guarded(queries) : take(queries), take(keys), take(values)};
}

Inputs CaseMemory::allocate_inputs(const Problem& problem, View view, std::int64_t blocks) {
  options_ = options_of(problem);
  if (view == View::packed || view == View::far) {
    return allocate_fused(problem, view, blocks);
  }
  const auto cache = [&](std::int64_t dim) {
    at::DimVector sizes = key_sizes(problem, dim, blocks);
    const bool heads_first = problem.layout == Layout::bhsd;
    if (view == View::expanded_heads) {
      sizes[sizes.size() - (heads_first ? 3 : 2)] = 1;
    } else if (view == View::expanded_batch && is_dense(problem.layout)) {
      sizes.front() = 1;
    } else if (view == View::cache) {
      at::DimVector whole = sizes;
      whole[sizes.size() - (heads_first ? 2 : 3)] += 5 * std::ssize(buffers_);
      return corner(sizes, whole);
    }
    return allocate(sizes, view);
  };
  return {allocate(query_sizes(problem, problem.head_dim), view), cache(problem.head_dim),
          cache(value_dim_of(problem))};
}

at::Tensor CaseMemory::place_mask(const at::Tensor& mask, MaskView view, at::Device device) {
  if (view == MaskView::sliced) {
    // What lies around it leaves every key in, and a bias there is NaN.
    const at::Tensor whole =
        at::full({mask.size(0) + 1, mask.size(1) + 1, mask.size(2) + 1, mask.size(3) + 11},
                 mask.is_floating_point() ? std::numeric_limits<double>::quiet_NaN() : 1.0,
                 mask.options().device(device));
    return buffers_.emplace_back(whole).as_strided(mask.sizes(), whole.strides()).copy_(mask);
  }
  if (view == MaskView::transposed) {
    return buffers_.emplace_back(mask.to(device).mT().contiguous()).mT();
  }
  return buffers_.emplace_back(mask.to(device));
}

}  // namespace torchlap::attention::detail
