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

bool is_fused(View view) { return view == View::packed || view == View::far; }

}  // namespace

at::Tensor placed(const at::Tensor& tensor, SideView view) {
  const auto filled = [&](at::IntArrayRef sizes) {
    const double other = tensor.scalar_type() == at::kBool ? 1 : 0;
    return tensor.new_full(
        sizes, tensor.is_floating_point() ? std::numeric_limits<double>::quiet_NaN() : other);
  };
  at::DimVector sizes(tensor.sizes());
  switch (view) {
    case SideView::sliced: {
      for (std::int64_t& size : sizes) {
        size += 1;
      }
      sizes.back() += 10;
      const at::Tensor whole = filled(sizes);
      return whole.as_strided(tensor.sizes(), whole.strides()).copy_(tensor);
    }
    case SideView::transposed:
      return tensor.dim() < 2 ? tensor : tensor.mT().contiguous().mT();
    case SideView::stepped:
      sizes.push_back(2);
      return filled(sizes).select(-1, 0).copy_(tensor);
    case SideView::unaligned:
      return filled({tensor.numel() + 1}).slice(0, 1).view(sizes).copy_(tensor);
    default:
      return tensor;
  }
}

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
    case View::columns:
      std::swap(sizes[sizes.size() - 2], sizes.back());
      return guarded(sizes).mT();
    case View::interleaved:
      sizes.back() *= 2;
      return (heads_first_ ? allocate(sizes, View::transposed) : guarded(sizes))
          .slice(-1, sizes.back() / 2);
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

Inputs CaseMemory::allocate_fused(const Problem& problem, const std::array<View, 3>& views,
                                  std::int64_t blocks) {
  const bool far = std::ranges::count(views, View::far) > 0;
  const at::DimVector queries = query_sizes(problem, problem.head_dim);
  const at::DimVector keys = key_sizes(problem, problem.head_dim, blocks);
  const at::DimVector values = key_sizes(problem, value_dim_of(problem), blocks);
  const bool paged = problem.layout == Layout::paged;
  const std::size_t token_dim = heads_first_ ? 2 : queries.size() - 3;
  const std::int64_t outer = keys.size() == 4 ? keys[0] : 1;
  const std::int64_t key_tokens = is_fused(views[1]) || is_fused(views[2]) ? keys[token_dim] : 0;
  const std::int64_t tokens = paged ? keys[1] : std::max(queries[token_dim], key_tokens);
  const std::int64_t width =
      problem.heads * problem.head_dim + problem.kv_heads * (problem.head_dim + values.back());
  // [batch or blocks, tokens, width]. A paged cache has only keys and values in it. The gaps of a
  // far view are never touched, so on the CPU they take no memory.
  const at::Tensor fused =
      far ? at::empty({outer, tokens, std::max(width, far_width(outer * tokens))}, options_)
          : guarded({outer, tokens, width});
  if (far) {
    buffers_.push_back(fused.narrow(2, 0, width).zero_());
  }
  std::int64_t taken = 0;
  const auto take = [&](at::DimVector sizes, View view) {
    if (heads_first_) {
      std::swap(sizes[1], sizes[2]);
    }
    const std::int64_t own = sizes[sizes.size() - 2] * sizes.back();
    const std::int64_t first = std::exchange(taken, taken + own);
    if (!is_fused(view)) {
      return at::Tensor();
    }
    const at::Tensor part =
        fused.narrow(1, 0, sizes[sizes.size() - 3]).narrow(2, first, own).view(sizes);
    return heads_first_ ? part.transpose(1, 2) : part;
  };
  return {paged ? at::Tensor() : take(queries, views[0]), take(keys, views[1]),
          take(values, views[2])};
}

Inputs CaseMemory::allocate_inputs(const Problem& problem, const std::array<View, 3>& views,
                                   std::int64_t blocks) {
  options_ = options_of(problem);
  heads_first_ = problem.layout == Layout::bhsd;
  const Inputs fused =
      std::ranges::any_of(views, is_fused) ? allocate_fused(problem, views, blocks) : Inputs{};
  const auto cache = [&](std::int64_t dim, View view) {
    at::DimVector sizes = key_sizes(problem, dim, blocks);
    if (view == View::expanded_heads) {
      sizes[sizes.size() - (heads_first_ ? 3 : 2)] = 1;
    } else if (view == View::expanded_batch && is_dense(problem.layout)) {
      sizes.front() = 1;
    } else if (view == View::cache) {
      at::DimVector whole = sizes;
      whole[sizes.size() - (heads_first_ ? 2 : 3)] += 5 * std::ssize(buffers_);
      return corner(sizes, whole);
    }
    return allocate(sizes, view);
  };
  return {fused.query.defined() ? fused.query
                                : allocate(query_sizes(problem, problem.head_dim), views[0]),
          fused.key.defined() ? fused.key : cache(problem.head_dim, views[1]),
          fused.value.defined() ? fused.value : cache(value_dim_of(problem), views[2])};
}

at::Tensor CaseMemory::place(const at::Tensor& tensor, SideView view) {
  at::Tensor own = placed(tensor, view);
  buffers_.push_back(own.is_view() ? at::Tensor(own._base()) : own);
  return own;
}

}  // namespace torchlap::attention::detail
