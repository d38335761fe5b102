#include "attention/shapes.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "timing/device_ops.hpp"

namespace torchlap::attention::detail {
namespace {

void require(bool holds, const Problem& problem, std::string_view rule) {
  if (!holds) {
    throw InputError(fmt::format("attention: {} ({})", rule, describe(problem)));
  }
}

void validate_offsets(const Problem& problem, const Indices& offsets, std::int64_t longest) {
  require(std::ssize(offsets) == problem.batch + 1 && offsets.front() == 0 &&
              std::ranges::is_sorted(offsets),
          problem, "offsets must be batch + 1 running totals from 0");
  for (std::int64_t i = 0; i < problem.batch; ++i) {
    require(length_at(offsets, i) <= longest, problem,
            "q_length and kv_length must cover the longest sequence");
  }
}

void validate_masks(const Problem& problem) {
  if (const at::Tensor& mask = problem.mask; mask.defined()) {
    const std::array full{problem.batch, problem.heads, problem.q_length, problem.kv_length};
    require(mask.dim() == 4 && at::is_expandable_to(mask.sizes(), full), problem,
            "the mask must have four dimensions that broadcast to [batch, heads, q, kv]");
    require(mask.scalar_type() == at::kBool || mask.is_floating_point(), problem,
            "the mask must be bool or floating-point");
  }
  if (const at::Tensor& rows = problem.query_mask; rows.defined()) {
    require(rows.scalar_type() == at::kBool &&
                rows.sizes() == at::IntArrayRef{problem.batch, problem.q_length},
            problem, "query_mask must be bool [batch, q]");
  }
}

at::DimVector sizes_in(const Problem& problem, std::int64_t heads, std::int64_t length,
                       const Indices& offsets, std::int64_t dim) {
  switch (problem.layout) {
    case Layout::bhsd:
      return {problem.batch, heads, length, dim};
    case Layout::bshd:
      return {problem.batch, length, heads, dim};
    default:
      return {offsets.back(), heads, dim};
  }
}

void validate_tensor(const Problem& problem, const char* name, const at::Tensor& tensor,
                     at::IntArrayRef sizes) {
  if (tensor.sizes() != sizes || tensor.scalar_type() != problem.dtype) {
    require(false, problem,
            fmt::format("the {} is {} [{}], but the problem needs [{}]", name,
                        dtype_name(tensor.scalar_type()), fmt::join(tensor.sizes(), ", "),
                        fmt::join(sizes, ", ")));
  }
}

void validate_features(const Problem& problem) {
  const auto is_absent_or = [&](const at::Tensor& tensor, at::IntArrayRef sizes) {
    return !tensor.defined() || (tensor.scalar_type() == at::kFloat && tensor.sizes() == sizes &&
                                 tensor.device().type() == problem.device.type());
  };
  require(std::isfinite(problem.softcap) && problem.softcap >= 0, problem,
          "softcap must be finite and not negative");
  require(is_absent_or(problem.sinks, {problem.heads}), problem,
          "sinks must be fp32 [heads], on the problem's device");
  require(is_absent_or(problem.log_sum_exp, log_sum_exp_sizes(problem)), problem,
          "log_sum_exp must be fp32 on the problem's device, and shaped as the output without its "
          "last dimension");
}

std::string lengths_text(const Indices& offsets) {
  constexpr std::int64_t most = 8;
  Indices lengths;
  for (std::int64_t i = 0; i < std::min(std::ssize(offsets) - 1, most); ++i) {
    lengths.push_back(length_at(offsets, i));
  }
  return fmt::format("{}{}", fmt::join(lengths, ","), std::ssize(offsets) > most + 1 ? ",..." : "");
}

}  // namespace

double scale_of(const Problem& problem) {
  return problem.scale.value_or(1 / std::sqrt(static_cast<double>(problem.head_dim)));
}

std::string layout_name(Layout layout) { return kLayoutNames.at(static_cast<std::size_t>(layout)); }

std::string describe(const Problem& problem) {
  const bool dense = is_dense(problem.layout);
  std::string text = fmt::format(
      "{} {} batch={} heads={} kv_heads={} q={} kv={} dim={}", layout_name(problem.layout),
      dtype_name(problem.dtype), problem.batch, problem.heads, problem.kv_heads,
      dense ? std::to_string(problem.q_length) : lengths_text(problem.q_offsets),
      dense ? std::to_string(problem.kv_length) : lengths_text(problem.kv_offsets),
      problem.head_dim);
  if (value_dim_of(problem) != problem.head_dim) {
    text += fmt::format(" value_dim={}", value_dim_of(problem));
  }
  if (problem.causal != Causal::none) {
    text += problem.causal == Causal::top_left ? " causal=top_left" : " causal=bottom_right";
  }
  if (problem.window != 0) {
    text += fmt::format(" window={}", problem.window);
  }
  if (problem.ahead) {
    text += fmt::format(" ahead={}", *problem.ahead);
  }
  if (problem.scale) {
    text += fmt::format(" scale={:.4g}", *problem.scale);
  }
  if (problem.softcap != 0) {
    text += fmt::format(" softcap={:.4g}", problem.softcap);
  }
  text += problem.sinks.defined() ? " sinks=1" : "";
  text += problem.log_sum_exp.defined() ? " log_sum_exp=1" : "";
  if (problem.layout == Layout::paged) {
    text += fmt::format(" page={}", problem.block_size);
  }
  if (problem.mask.defined()) {
    text += fmt::format(" mask={}[{}]", problem.mask.is_floating_point() ? "additive" : "bool",
                        fmt::join(problem.mask.sizes(), ","));
  }
  return text;
}

at::DimVector query_sizes(const Problem& problem, std::int64_t dim) {
  return sizes_in(problem, problem.heads, problem.q_length, problem.q_offsets, dim);
}

at::DimVector log_sum_exp_sizes(const Problem& problem) {
  at::DimVector sizes = query_sizes(problem, 1);
  sizes.pop_back();
  return sizes;
}

at::DimVector key_sizes(const Problem& problem, std::int64_t dim, std::int64_t blocks) {
  if (problem.layout == Layout::paged) {
    return {blocks, problem.block_size, problem.kv_heads, dim};
  }
  return sizes_in(problem, problem.kv_heads, problem.kv_length, problem.kv_offsets, dim);
}

void validate(const Problem& problem) {
  require(problem.batch >= 0 && problem.q_length >= 0 && problem.kv_length >= 0 &&
              problem.window >= 0 && problem.ahead.value_or(0) >= 0,
          problem, "sizes cannot be negative");
  require(problem.head_dim > 0 && value_dim_of(problem) > 0, problem, "a head needs a size");
  require(problem.heads > 0 && problem.kv_heads > 0 && problem.heads % problem.kv_heads == 0,
          problem, "kv_heads must divide heads");
  require((problem.window == 0 && !problem.ahead) || problem.causal != Causal::none, problem,
          "a window needs a causal alignment");
  require(at::isFloatingType(problem.dtype), problem, "the dtype must be floating-point");
  if (is_dense(problem.layout)) {
    validate_masks(problem);
    validate_features(problem);
    return;
  }
  require(!problem.mask.defined() && !problem.query_mask.defined(), problem,
          "only dense layouts take a mask");
  validate_offsets(problem, problem.q_offsets, problem.q_length);
  validate_offsets(problem, problem.kv_offsets, problem.kv_length);
  validate_features(problem);
  if (problem.layout == Layout::paged) {
    const at::Tensor& table = problem.block_table;
    require(problem.block_size > 0 && table.defined() && table.dim() == 2 &&
                table.size(0) == problem.batch,
            problem, "a paged problem needs a block size and a table [batch, most blocks]");
    for (std::int64_t i = 0; i < problem.batch; ++i) {
      require(length_at(problem.kv_offsets, i) <= table.size(1) * problem.block_size, problem,
              "a sequence has too few blocks");
    }
  }
}

void validate(const Problem& problem, const at::Tensor& query, const at::Tensor& key,
              const at::Tensor& value) {
  validate_tensor(problem, "query", query, query_sizes(problem, problem.head_dim));
  validate_tensor(problem, "key", key, key_sizes(problem, problem.head_dim, key.size(0)));
  validate_tensor(problem, "value", value, key_sizes(problem, value_dim_of(problem), key.size(0)));
}

void require_features(const Kernel& kernel, const Problem& problem) {
  const Features& claimed = kernel.features;
  for (const auto& [feature, lacking] :
       {std::pair{"softcap", problem.softcap > 0 && !claimed.softcap},
        {"sinks", problem.sinks.defined() && !claimed.sinks},
        {"two_sided_windows", problem.ahead && !claimed.two_sided_windows},
        {"log_sum_exp", problem.log_sum_exp.defined() && !claimed.log_sum_exp}}) {
    if (lacking) {
      throw Unsupported(fmt::format("{} does not claim {}", kernel.name, feature));
    }
  }
}

void write_log_sum_exp(const at::Tensor& target, const at::Tensor& sums) {
  target.copy_(target.requires_grad() ? sums : sums.detach());
}

void reset_log_sum_exp(const Problem& problem) {
  if (!problem.log_sum_exp.defined()) {
    return;
  }
  if (problem.sinks.defined()) {
    const at::Tensor sinks = problem.sinks.detach();
    problem.log_sum_exp.copy_(problem.layout == Layout::bhsd ? sinks.unsqueeze(1) : sinks);
  } else {
    problem.log_sum_exp.fill_(-std::numeric_limits<double>::infinity());
  }
}

Problem bare(const Problem& problem, Layout layout) {
  return {.layout = layout,
          .device = problem.device,
          .dtype = problem.dtype,
          .batch = problem.batch,
          .heads = problem.heads,
          .kv_heads = problem.kv_heads,
          .q_length = problem.q_length,
          .kv_length = problem.kv_length,
          .head_dim = problem.head_dim,
          .value_dim = problem.value_dim,
          .causal = problem.causal,
          .window = problem.window,
          .scale = problem.scale,
          .params = problem.params,
          .softcap = problem.softcap,
          .sinks = problem.sinks,
          .ahead = problem.ahead};
}

void drop_reach(Problem& problem) {
  problem.causal = Causal::none;
  problem.window = 0;
  problem.ahead.reset();
}

Problem sequence_of(const Problem& problem, std::int64_t sequence) {
  Problem one = bare(problem, Layout::bhsd);
  one.batch = 1;
  one.q_length = length_at(problem.q_offsets, sequence);
  one.kv_length = length_at(problem.kv_offsets, sequence);
  return one;
}

KeyRange keys_in_reach(const Problem& dense, std::int64_t row) {
  if (dense.causal == Causal::none) {
    return {0, dense.kv_length};
  }
  const std::int64_t last =
      row + 1 + (dense.causal == Causal::bottom_right ? dense.kv_length - dense.q_length : 0);
  const auto within = [&](std::int64_t key) {
    return std::clamp<std::int64_t>(key, 0, dense.kv_length);
  };
  return {dense.window > 0 ? within(last - dense.window) : 0,
          within(last + dense.ahead.value_or(0))};
}

Indices key_slots(const Problem& problem) {
  Indices slots(problem.kv_offsets.back());
  if (problem.layout != Layout::paged) {
    std::iota(slots.begin(), slots.end(), 0);
    return slots;
  }
  const at::Tensor table = problem.block_table.to(at::kCPU, at::kLong);
  const auto blocks = table.accessor<std::int64_t, 2>();
  for (std::int64_t i = 0; i < problem.batch; ++i) {
    for (std::int64_t key = 0; key < length_at(problem.kv_offsets, i); ++key) {
      slots[problem.kv_offsets[i] + key] =
          blocks[i][key / problem.block_size] * problem.block_size + key % problem.block_size;
    }
  }
  return slots;
}

Indices slots_to_gather(const Problem& problem) {
  Indices slots = key_slots(problem);
  for (std::int64_t i = 0; problem.layout == Layout::paged && i < problem.batch; ++i) {
    const Problem one = sequence_of(problem, i);
    if (const std::int64_t unseen = keys_in_reach(one, 0).first; unseen < one.kv_length) {
      const auto first = slots.begin() + problem.kv_offsets[i];
      std::fill_n(first, unseen / problem.block_size * problem.block_size, first[unseen]);
    }
  }
  return slots;
}

at::Tensor upload(const Indices& values, at::Device device, at::ScalarType dtype) {
  return torchlap::detail::ops_for(device).upload(at::tensor(values, at::kLong).to(dtype), device);
}

}  // namespace torchlap::attention::detail
