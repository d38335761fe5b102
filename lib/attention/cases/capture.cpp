#include "attention/cases/capture.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "attention/masks.hpp"
#include "attention/reference.hpp"

namespace torchlap::attention::detail {
namespace {

void note_loss(Capture& captured, const std::string& what) {
  captured.lost += (captured.lost.empty() ? "" : "; ") + what;
}

Indices gaps_between(const Indices& offsets) {
  Indices lengths;
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    lengths.push_back(offsets[i] - offsets[i - 1]);
  }
  return lengths;
}

/// Each sequence's count, if its padding lies where `lengths` puts it. `valid` is bool [batch,
/// length].
std::optional<Indices> as_lengths(const at::Tensor& valid, Causal causal) {
  const at::Tensor counts = valid.sum(1);
  const at::Tensor first = at::arange(valid.size(1)) < counts.unsqueeze(1);
  if (!valid.any().item<bool>() ||
      !valid.equal(causal == Causal::bottom_right ? first.flip(1) : first)) {
    return std::nullopt;
  }
  const auto* start = counts.const_data_ptr<std::int64_t>();
  return Indices(start, start + counts.numel());
}

PaddedRanges as_ranges(const at::Tensor& valid) {
  if (valid.all().item<bool>()) {
    return {};
  }
  PaddedRanges padding(valid.size(0));
  const auto is_valid = valid.accessor<bool, 2>();
  for (std::int64_t i = 0; i < valid.size(0); ++i) {
    for (std::int64_t token = 0; token < valid.size(1); ++token) {
      if (is_valid[i][token]) {
        continue;
      }
      if (token > 0 && !is_valid[i][token - 1]) {
        padding[i].back().last = token;
      } else {
        padding[i].push_back({token, token});
      }
    }
  }
  return padding;
}

/// On the CPU, with a size of 1 where it only repeats itself.
at::Tensor compact_mask(const Problem& dense) {
  at::Tensor mask = dense.mask.defined() ? dense.mask.detach() : at::ones({1, 1, 1, 1}, at::kBool);
  for (const std::int64_t dim : {0, 1, 2}) {
    mask = mask.stride(dim) == 0 ? mask.narrow(dim, 0, 1) : mask;
  }
  return mask.cpu().expand({-1, -1, -1, dense.kv_length});
}

MaskType mask_type_of(const at::Tensor& mask, const at::Tensor& left_in) {
  if (!mask.is_floating_point()) {
    return MaskType::boolean;
  }
  if (mask.ne(0).logical_and(left_in).any().item<bool>()) {
    return MaskType::bias;
  }
  const bool finite = mask.isfinite().logical_and(left_in.logical_not()).any().item<bool>();
  return finite ? MaskType::lowest : MaskType::additive;
}

/// The problem with each causal limit and window that leave in all of `pairs`, bool [q, kv]. The
/// simpler ones come first.
std::vector<Problem> reaches_around(const Problem& dense, const at::Tensor& pairs) {
  Problem open = bare(dense, Layout::bhsd);
  drop_reach(open);
  std::vector<Problem> found{open};
  const at::Tensor seeing = pairs.any(1);
  if (!seeing.any().item<bool>()) {
    return found;
  }
  const at::Tensor rows = at::arange(dense.q_length);
  const at::Tensor bytes = pairs.to(at::kByte);
  const at::Tensor last_keys = dense.kv_length - 1 - bytes.flip(1).argmax(1);
  const auto ahead = (last_keys - rows).masked_select(seeing).max().item<std::int64_t>();
  const auto behind = (bytes.argmax(1) - rows).masked_select(seeing).min().item<std::int64_t>();
  for (const bool windowed : {false, true}) {
    for (const auto& [causal, diagonal] :
         {std::pair<Causal, std::int64_t>{Causal::top_left, 0},
          {Causal::bottom_right, dense.kv_length - dense.q_length}}) {
      if (ahead <= diagonal) {
        Problem& limited = found.emplace_back(open);
        limited.causal = causal;
        limited.window = windowed ? diagonal - behind + 1 : 0;
      }
    }
  }
  return found;
}

/// Reads causality and a window out of a mask that has a row for each query, and gives the keys
/// that are not padding. `queries` is bool [batch, q].
at::Tensor read_rows(const Problem& dense, const at::Tensor& left_in, const at::Tensor& queries,
                     Capture& captured) {
  const at::Tensor rows = queries.unsqueeze(1).unsqueeze(3);
  const at::Tensor seen = left_in.logical_and(reach_mask(dense, at::kCPU)).logical_and(rows);
  const at::Tensor keys = seen.any(2, true).any(1, true);
  at::Tensor tightest;
  std::int64_t fewest = 0;
  for (const Problem& limited : reaches_around(dense, seen.any(0).any(0))) {
    const at::Tensor reach = reach_mask(limited, at::kCPU);
    const auto pairs =
        keys.logical_and(reach).logical_and(rows).count_nonzero().item<std::int64_t>();
    if (!tightest.defined() || pairs < fewest) {
      tightest = reach;
      fewest = pairs;
      captured.spec.causal = limited.causal;
      captured.spec.window = limited.window;
      captured.spec.ahead.reset();
    }
  }
  if (seen.count_nonzero().item<std::int64_t>() != fewest * seen.size(1)) {
    note_loss(captured, "the mask hides more than padding, causality and a window do");
  }
  return keys.logical_or(tightest.any(2, true).logical_not()).flatten(1);
}

void capture_masks(const Problem& dense, Capture& captured) {
  CaseSpec& spec = captured.spec;
  const at::Tensor mask = compact_mask(dense);
  const at::Tensor left_in = keys_left_in(mask);
  const at::Tensor queries = dense.query_mask.defined()
                                 ? dense.query_mask.cpu()
                                 : at::ones({dense.batch, dense.q_length}, at::kBool);
  const bool has_heads = mask.size(1) > 1;
  const bool has_rows = mask.size(2) > 1;
  const at::Tensor keys = has_rows ? read_rows(dense, left_in, queries, captured)
                                   : left_in.any(1).flatten(1).expand({dense.batch, -1});
  if (has_heads && !has_rows && !left_in.all(1).equal(left_in.any(1))) {
    note_loss(captured, "the mask differs between heads");
  }
  const auto lengths = as_lengths(keys, spec.causal);
  const auto q_lengths = as_lengths(queries, spec.causal);
  if (lengths && q_lengths && !has_heads && !has_rows && !mask.is_floating_point()) {
    spec.lengths = *lengths;
    spec.q_lengths = *q_lengths;
    return;
  }
  spec.mask = MaskPattern::given;
  spec.mask_type = mask_type_of(mask, left_in);
  spec.padding = as_ranges(keys);
  spec.q_padding = as_ranges(queries);
  const bool has_batch = mask.size(0) > 1 || !keys.all(0).equal(keys.any(0));
  spec.mask_shape = {has_batch ? 'b' : '1', has_heads ? 'h' : '1', has_rows ? 'q' : '1', 'k'};
  if (spec.mask_type == MaskType::bias) {
    note_loss(captured, "the mask's bias, which becomes random values");
  }
}

void capture_scale(const Problem& problem, Capture& captured) {
  const double scale = scale_of(problem);
  if (!std::isfinite(scale)) {
    note_loss(captured, "the scale, which is not finite");
  } else if (std::abs(scale * std::sqrt(problem.head_dim) - 1) > epsilon_of(at::kFloat)) {
    captured.spec.scale = scale;
  }
}

}  // namespace

std::string Capture::line() const {
  return workload_name(spec) + (lost.empty() ? "" : "  # lost: " + lost);
}

Capture capture(const Problem& problem) {
  Capture captured{
      .spec = {.dtype = problem.dtype,
               .batch = problem.batch,
               .heads = problem.heads,
               .group = problem.heads / problem.kv_heads,
               .q = problem.q_length,
               .kv = problem.kv_length,
               .dim = problem.head_dim,
               .value_dim = value_dim_of(problem) == problem.head_dim ? 0 : value_dim_of(problem),
               .causal = problem.causal,
               .window = problem.window,
               .ahead = problem.ahead,
               .softcap = problem.softcap,
               .sinks = problem.sinks.defined(),
               .log_sum_exp = problem.log_sum_exp.defined(),
               .page = problem.layout == Layout::paged ? problem.block_size : 0}};
  capture_scale(problem, captured);
  const bool is_empty = problem.batch == 0 || problem.q_length == 0 || problem.kv_length == 0;
  if (!is_dense(problem.layout)) {
    captured.spec.lengths = gaps_between(problem.kv_offsets);
    captured.spec.q_lengths = gaps_between(problem.q_offsets);
  } else if (!is_empty && (problem.mask.defined() || problem.query_mask.defined())) {
    capture_masks(problem, captured);
  }
  captured.spec.drop_implied_lengths();
  // A sweep packs only a plain case for each kernel.
  if (problem.layout == Layout::varlen && captured.spec.has_lengths() &&
      !captured.spec.is_plain()) {
    captured.spec.layout = Layout::varlen;
  }
  return captured;
}

}  // namespace torchlap::attention::detail
