#include "attention/cases/case_tensors.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <cmath>
#include <limits>
#include <numeric>

namespace torchlap::attention::detail {
namespace {

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();
/// Elements of NaN on each side of an input. It keeps the input aligned as an allocation is.
constexpr std::int64_t kGuardElements = 4096;
/// Twice what `exp` can take in fp32.
constexpr double kLargeLogit = 180;
constexpr std::int64_t kDefaultTestPage = 16;
/// Of a case's inputs, and of its scores.
constexpr double kMaxCaseElements = 1 << 28;

Layout layout_among(const std::vector<Layout>& layouts, const CaseSpec& spec) {
  if (spec.mask != MaskPattern::none) {
    const bool has_only_bshd = std::ranges::count(layouts, Layout::bhsd) == 0 &&
                               std::ranges::count(layouts, Layout::bshd) > 0;
    return has_only_bshd ? Layout::bshd : Layout::bhsd;
  }
  const Layout wanted = spec.page > 0 ? Layout::paged : Layout::bhsd;
  return std::ranges::count(layouts, wanted) > 0 ? wanted : layouts.front();
}

}  // namespace

CaseSpec completed(CaseSpec spec, const std::vector<Layout>& layouts, at::ScalarType dtype) {
  if (!spec.layout) {
    spec.layout = layout_among(layouts, spec);
    if (!is_dense(*spec.layout) && spec.lengths.empty()) {
      spec.lengths.assign(spec.batch, spec.kv);
    }
  }
  spec.dtype = spec.dtype.value_or(dtype);
  if (spec.layout == Layout::paged && spec.page == 0) {
    spec.page = kDefaultTestPage;
  }
  if (c10::elementSize(*spec.dtype) == 1) {
    throw InputError("dtype must be fp32, fp16, bf16 or fp64");
  }
  const auto tokens = static_cast<double>(spec.batch * spec.heads) *
                      static_cast<double>(std::max(spec.q, spec.kv + 4 * spec.page));
  if (tokens *
          static_cast<double>(std::max({spec.dim, spec.value_dim, std::min(spec.q, spec.kv)})) >
      kMaxCaseElements) {
    throw InputError("it needs more than 2^28 elements");
  }
  return spec;
}

CaseTensors::CaseTensors(const CaseSpec& spec, at::Device device)
    : problem{.layout = spec.layout.value(),
              .device = device,
              .dtype = spec.dtype.value(),
              .batch = spec.batch,
              .heads = spec.heads,
              .kv_heads = spec.heads / spec.group,
              .q_length = spec.q,
              .kv_length = spec.kv,
              .head_dim = spec.dim,
              .causal = spec.causal,
              .window = spec.window},
      spec_(spec),
      generator_(at::detail::createCPUGenerator(spec.seed)) {
  if (spec.value_dim > 0) {
    problem.value_dim = spec.value_dim;
  }
  if (spec.scale > 0) {
    problem.scale = spec.scale;
  }
  if (spec.has_lengths()) {
    take_lengths();
  } else if (!is_dense(problem.layout)) {
    draw_lengths();
  }
  if (spec.layout == Layout::paged) {
    draw_blocks();
  }
  if (spec.mask != MaskPattern::none) {
    problem.mask = draw_mask().to(device);
  }
  allocate_inputs();
  refill();
}

std::int64_t CaseTensors::below(std::int64_t bound) {
  return at::randint(bound, {1}, generator_, at::kLong).item<std::int64_t>();
}

at::Tensor CaseTensors::noise(at::IntArrayRef sizes) {
  return at::randn(sizes, generator_, at::kFloat).to(problem.device);
}

void CaseTensors::draw_lengths() {
  problem.q_offsets = problem.kv_offsets = {0};
  const std::int64_t longest = below(spec_.batch);
  for (std::int64_t i = 0; i < spec_.batch; ++i) {
    const auto draw = [&](std::int64_t most) {
      const std::int64_t kind = below(5);  // empty, one token, or any length
      return i == longest ? most : (kind < 2 ? kind : 1 + below(most));
    };
    const std::int64_t queries = draw(spec_.q);
    problem.q_offsets.push_back(problem.q_offsets.back() + queries);
    problem.kv_offsets.push_back(problem.kv_offsets.back() +
                                 (spec_.q == spec_.kv ? queries : draw(spec_.kv)));
  }
}

void CaseTensors::take_lengths() {
  Indices keys(spec_.batch);
  Indices queries(spec_.batch);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    keys[i] = spec_.keys_of(i);
    queries[i] = spec_.queries_of(i);
  }
  if (is_dense(problem.layout)) {
    // Every query is computed. The keys' padding is on the side away from where the two line up.
    const at::Tensor valid = at::arange(spec_.kv) < at::tensor(keys).view({-1, 1, 1, 1});
    problem.mask =
        (spec_.causal == Causal::bottom_right ? valid.flip(3) : valid).to(problem.device);
    return;
  }
  problem.q_length = std::ranges::max(queries);
  problem.kv_length = std::ranges::max(keys);
  problem.q_offsets = problem.kv_offsets = {0};
  std::partial_sum(queries.begin(), queries.end(), std::back_inserter(problem.q_offsets));
  std::partial_sum(keys.begin(), keys.end(), std::back_inserter(problem.kv_offsets));
}

void CaseTensors::draw_blocks() {
  const std::int64_t most = (spec_.kv + spec_.page - 1) / spec_.page;
  const std::int64_t blocks = spec_.batch * most + 2;
  problem.block_size = spec_.page;
  // Entries past a sequence's end name blocks that exist, and hold NaN.
  problem.block_table = at::randperm(blocks, generator_, at::kInt)
                            .narrow(0, 0, spec_.batch * most)
                            .view({spec_.batch, most});
  unused_slots_ = at::ones({blocks * spec_.page}, at::kBool)
                      .index_fill_(0, upload(key_slots(problem), at::kCPU), false)
                      .view({blocks, spec_.page, 1, 1})
                      .to(problem.device);
  problem.block_table = problem.block_table.to(problem.device);
}

at::Tensor CaseTensors::draw_mask() {
  at::DimVector sizes{spec_.batch, spec_.heads, spec_.q, spec_.kv};
  for (std::size_t dim = 0; dim < 3; ++dim) {
    sizes[dim] = spec_.mask_shape[dim] == '1' ? 1 : sizes[dim];
  }
  const auto uniform = [&](std::int64_t queries, std::int64_t keys) {
    return at::rand({sizes[0], sizes[1], queries, keys}, generator_, at::kFloat);
  };
  // At least one key is hidden and one left in, where there are two.
  const at::Tensor hidden = (uniform(1, 1) * (spec_.kv - 1)).ceil();
  const at::Tensor keys = at::arange(spec_.kv, at::kFloat);
  at::Tensor left_in;
  if (spec_.mask == MaskPattern::left) {
    left_in = keys.ge(hidden);
  } else if (spec_.mask == MaskPattern::right) {
    left_in = keys.lt(spec_.kv - hidden);
  } else if (spec_.mask == MaskPattern::middle) {
    const at::Tensor start = ((spec_.kv - hidden) / 2).ceil();
    left_in = keys.lt(start).logical_or(keys.ge(start + hidden));
  } else {
    const at::Tensor draws = uniform(sizes[2], spec_.kv);
    left_in = draws.gt(0.4).logical_or(draws.eq(draws.amax(3, true)));
  }
  left_in = left_in.expand(sizes).contiguous();
  if (spec_.mask == MaskPattern::rows) {
    const at::Tensor draws = uniform(sizes[2], 1);
    left_in.masked_fill_(draws.lt(0.2).logical_or(draws.eq(draws.min())), false);
  }
  if (spec_.mask_type == MaskType::boolean) {
    return left_in;
  }
  const at::Tensor values = spec_.mask_type == MaskType::bias
                                ? at::randn(sizes, generator_, at::kFloat)
                                : at::zeros(sizes, at::kFloat);
  return values.masked_fill(left_in.logical_not(), -std::numeric_limits<double>::infinity())
      .to(problem.dtype);
}

at::Tensor CaseTensors::guarded(const at::DimVector& sizes) {
  const std::int64_t count = c10::multiply_integers(sizes);
  return buffers_
      .emplace_back(at::full({count + 2 * kGuardElements}, kNotANumber, options_of(problem)))
      .narrow(0, kGuardElements, count)
      .view(sizes);
}

at::Tensor CaseTensors::allocate(at::DimVector sizes) {
  const at::DimVector wanted = sizes;
  switch (spec_.view) {
    case View::transposed:
      std::swap(sizes[sizes.size() - 3], sizes[sizes.size() - 2]);
      return guarded(sizes).transpose(-3, -2);
    case View::stepped:
      sizes.back() *= 2;
      return guarded(sizes).slice(-1, 0, sizes.back(), 2);
    case View::sliced: {
      for (std::int64_t& size : sizes) {
        size += 1;
      }
      // A different gap for each input, so that one's strides do not fit the next.
      sizes.back() += 7 + 8 * std::ssize(buffers_);
      at::Tensor corner = guarded(sizes);
      for (std::int64_t dim = 0; dim < corner.dim(); ++dim) {
        corner = corner.narrow(dim, 0, wanted[dim]);
      }
      return corner;
    }
    default:
      return guarded(sizes);
  }
}

void CaseTensors::allocate_inputs() {
  const at::DimVector queries = query_sizes(problem, problem.head_dim);
  const at::DimVector keys =
      key_sizes(problem, problem.head_dim, unused_slots_.defined() ? unused_slots_.size(0) : 0);
  at::DimVector values = keys;
  values.back() = value_dim_of(problem);
  if (spec_.view != View::packed) {
    inputs = {allocate(queries), allocate(keys), allocate(values)};
    return;
  }
  const bool heads_first = spec_.layout == Layout::bhsd;
  const bool paged = spec_.layout == Layout::paged;
  const std::int64_t width =
      problem.heads * problem.head_dim + problem.kv_heads * (problem.head_dim + values.back());
  const std::size_t token_dim = heads_first ? 2 : queries.size() - 3;
  // [batch or blocks, tokens, width]. A paged cache has only keys and values in it.
  const at::Tensor fused =
      guarded({keys.size() == 4 ? keys[0] : 1,
               paged ? keys[1] : std::max(queries[token_dim], keys[token_dim]), width});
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
  inputs = {paged ? guarded(queries) : take(queries), take(keys), take(values)};
}

void CaseTensors::refill() {
  const auto& [query, key, value] = inputs;
  for (const at::Tensor& input : {query, key, value}) {
    input.copy_(noise(input.sizes()));
  }
  if (spec_.large_logits) {
    // One large term in every score, of either sign by query. The weights stay spread over the
    // keys, so the naive error is an average and not the luck of one near tie.
    const double size = std::sqrt(kLargeLogit / scale_of(problem));
    query.select(-1, -1).sign_().mul_(size);
    key.select(-1, -1).fill_(size);
  }
  if (unused_slots_.defined()) {
    key.masked_fill_(unused_slots_, kNotANumber);
    value.masked_fill_(unused_slots_, kNotANumber);
  }
}

std::vector<at::Tensor> CaseTensors::memory() const {
  std::vector<at::Tensor> tensors = buffers_;
  for (const at::Tensor& extra : {problem.mask, problem.block_table}) {
    if (extra.defined()) {
      tensors.push_back(extra);
    }
  }
  return tensors;
}

}  // namespace torchlap::attention::detail
