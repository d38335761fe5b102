#include "attention/adapters.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "attention/runs.hpp"

namespace torchlap::attention::detail {
namespace {

using at::Tensor;

/// Takes tokens [n, heads, dim] out of [outer, inner, heads, dim], by their number through both.
class TokenPicker {
 public:
  TokenPicker(const Indices& tokens, std::int64_t inner, at::Device device)
      : count_(std::ssize(tokens)), index_(upload(tokens, device)) {
    for (std::int64_t i = 0; i < count_; ++i) {
      in_order_ = in_order_ && tokens[i] == i;
      if (i > 0 && tokens[i] == tokens[i - 1] + 1 && tokens[i] % inner != 0) {
        ++spans_.back().length;
      } else {
        spans_.push_back({tokens[i] / inner, tokens[i] % inner, 1});
      }
    }
    if (spans_.size() > (device.is_cpu() ? kMaxSpans : 1)) {
      outer_ = index_.div(inner, "floor");
      inner_ = index_.remainder(inner);
    }
  }

  Tensor operator()(const Tensor& from) const {
    if (spans_.size() == 1) {
      return slice(from, spans_.front());
    }
    if (takes_all(from.size(0) * from.size(1))) {
      return from.flatten(0, 1);
    }
    if (from.stride(0) == from.size(1) * from.stride(1)) {
      return from.flatten(0, 1).index_select(0, index_);
    }
    if (outer_.defined()) {
      return from.index({outer_, inner_});
    }
    std::vector<Tensor> parts;
    parts.reserve(spans_.size());
    for (const Span& span : spans_) {
      parts.push_back(slice(from, span));
    }
    return at::cat(parts);
  }

  bool takes_all(std::int64_t tokens) const { return in_order_ && count_ == tokens; }
  const Tensor& index() const { return index_; }

 private:
  struct Span {
    std::int64_t outer;
    std::int64_t first;
    std::int64_t length;
  };
  // On the CPU, copying a few spans is several times faster than indexing each element.
  static constexpr std::size_t kMaxSpans = 64;

  static Tensor slice(const Tensor& from, const Span& span) {
    return from.select(0, span.outer).narrow(0, span.first, span.length);
  }

  std::int64_t count_;
  bool in_order_ = true;
  std::vector<Span> spans_;
  Tensor index_;
  Tensor outer_;
  Tensor inner_;
};

struct PackedCall {
  Attend attend;
  TokenPicker queries;
  TokenPicker keys;
  /// [tokens, heads], where the dense problem asks for it.
  Tensor log_sum_exp;
};

/// Gives `inner` a log-sum-exp of its own, where `outer` asks for one.
void add_log_sum_exp(Problem& inner, const Problem& outer) {
  if (outer.log_sum_exp.defined()) {
    inner.log_sum_exp = outer.log_sum_exp.new_empty(log_sum_exp_sizes(inner));
  }
}

void scatter_log_sum_exp(const std::vector<PackedCall>& calls, const Problem& dense) {
  reset_log_sum_exp(dense);
  const Tensor rows =
      dense.layout == Layout::bhsd ? dense.log_sum_exp.transpose(1, 2) : dense.log_sum_exp;
  const Tensor tokens = rows.flatten(0, 1).clone();
  for (const PackedCall& call : calls) {
    tokens.index_copy_(0, call.queries.index(), call.log_sum_exp);
  }
  rows.copy_(tokens.unflatten(0, {dense.batch, dense.q_length}));
}

/// Runs `then` after each call.
Attend followed_by(Attend attend, std::function<void()> then) {
  return [attend = std::move(attend), then = std::move(then)](const Tensor& q, const Tensor& k,
                                                              const Tensor& v) {
    Tensor output = attend(q, k, v);
    then();
    return output;
  };
}

std::int64_t longest_of(const Indices& offsets) {
  std::int64_t longest = 0;
  for (std::int64_t i = 0; i + 1 < std::ssize(offsets); ++i) {
    longest = std::max(longest, length_at(offsets, i));
  }
  return longest;
}

PackedCall plan_runs(const Kernel& kernel, const Problem& dense, const Runs& runs) {
  Problem varlen = bare(dense, Layout::varlen);
  varlen.batch = std::ssize(runs.q_offsets) - 1;
  varlen.q_offsets = runs.q_offsets;
  varlen.kv_offsets = runs.kv_offsets;
  varlen.q_length = longest_of(runs.q_offsets);
  varlen.kv_length = longest_of(runs.kv_offsets);
  varlen.causal = runs.causal;
  varlen.window = runs.window;
  varlen.ahead.reset();
  add_log_sum_exp(varlen, dense);
  return {plan(kernel, varlen), TokenPicker(runs.queries, dense.q_length, dense.device),
          TokenPicker(runs.keys, dense.kv_length, dense.device), varlen.log_sum_exp};
}

/// Sequences side by side in rows of one length.
struct Padding {
  Indices tokens;  ///< The token at each place. Padding repeats a real one, so that it is finite.
  Indices places;  ///< The place of each token.
  Tensor real;     ///< Bool [batch, length] on the CPU, or undefined when there is no padding.
};

Padding pad_sequences(const Indices& offsets, std::int64_t length, bool on_the_left) {
  const std::int64_t batch = std::ssize(offsets) - 1;
  Padding padding;
  for (std::int64_t i = 0; i < batch; ++i) {
    const std::int64_t own = length_at(offsets, i);
    const std::int64_t start = on_the_left ? length - own : 0;
    for (std::int64_t token = -start; token < length - start; ++token) {
      const bool real = token >= 0 && token < own;
      if (real) {
        padding.places.push_back(std::ssize(padding.tokens));
      }
      padding.tokens.push_back(std::min(offsets[i] + (real ? token : 0), offsets.back() - 1));
    }
  }
  if (padding.places.size() < padding.tokens.size()) {
    padding.real = at::zeros({batch * length}, at::kBool)
                       .index_fill_(0, upload(padding.places, at::kCPU), true)
                       .view({batch, length});
  }
  return padding;
}

}  // namespace

Attend transposed(const Kernel& kernel, const Problem& dense) {
  Problem other = dense;
  other.layout = dense.layout == Layout::bhsd ? Layout::bshd : Layout::bhsd;
  if (dense.log_sum_exp.defined()) {
    other.log_sum_exp = dense.log_sum_exp.transpose(1, 2);
  }
  return [attend = kernel.plan(other)](const Tensor& q, const Tensor& k, const Tensor& v) {
    return attend(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)).transpose(1, 2);
  };
}

Attend packed(const Kernel& kernel, const Problem& dense) {
  const auto planned = std::make_shared<std::vector<PackedCall>>();
  for (const Runs& runs : split_into_runs(dense)) {
    planned->push_back(plan_runs(kernel, dense, runs));
  }
  const std::array sizes{dense.batch, dense.q_length, dense.heads, value_dim_of(dense)};
  Attend attend = [planned, sizes, heads_first = dense.layout == Layout::bhsd](
                      const Tensor& q, const Tensor& k, const Tensor& v) {
    const std::vector<PackedCall>& calls = *planned;
    const auto flip = [&](const Tensor& tensor) {
      return heads_first ? tensor.transpose(1, 2) : tensor;
    };
    const auto run = [&](const PackedCall& call) {
      return call.attend(call.queries(flip(q)), call.keys(flip(k)), call.keys(flip(v)));
    };
    const std::int64_t tokens = sizes[0] * sizes[1];
    if (calls.size() == 1 && calls.front().queries.takes_all(tokens)) {
      return flip(run(calls.front()).reshape(sizes));
    }
    const Tensor output = at::zeros({tokens, sizes[2], sizes[3]}, q.options());
    for (const PackedCall& call : calls) {
      output.index_copy_(0, call.queries.index(), run(call));
    }
    return flip(output.view(sizes));
  };
  if (!dense.log_sum_exp.defined()) {
    return attend;
  }
  return followed_by(std::move(attend), [planned, dense] { scatter_log_sum_exp(*planned, dense); });
}

Attend padded(const Kernel& kernel, const Problem& problem) {
  Problem dense = bare(problem, Layout::bshd);
  dense.q_length = longest_of(problem.q_offsets);
  dense.kv_length = longest_of(problem.kv_offsets);
  // Padding goes on the side that leaves each sequence's diagonal on the batch's.
  const bool on_the_left = problem.causal == Causal::bottom_right;
  const Padding queries = pad_sequences(problem.q_offsets, dense.q_length, on_the_left);
  Padding keys = pad_sequences(problem.kv_offsets, dense.kv_length, on_the_left);
  dense.query_mask = queries.real;
  add_log_sum_exp(dense, problem);
  if (keys.real.defined()) {
    dense.mask = keys.real.view({dense.batch, 1, 1, -1});
  }

  const bool paged = problem.layout == Layout::paged;
  const Indices slots = slots_to_gather(problem);
  for (std::int64_t& token : keys.tokens) {
    token = slots[token];
  }
  return [attend = plan(kernel, dense), batch = dense.batch, paged, padded_sums = dense.log_sum_exp,
          sums = problem.log_sum_exp,
          pick_queries = TokenPicker(queries.tokens, problem.q_offsets.back(), problem.device),
          pick_keys = TokenPicker(
              keys.tokens, paged ? problem.block_size : problem.kv_offsets.back(), problem.device),
          unpad = TokenPicker(queries.places, dense.q_length, problem.device)](
             const Tensor& q, const Tensor& k, const Tensor& v) {
    const auto rows = [&](const Tensor& cache) {
      return pick_keys(paged ? cache : cache.unsqueeze(0)).unflatten(0, {batch, -1});
    };
    const Tensor output =
        attend(pick_queries(q.unsqueeze(0)).unflatten(0, {batch, -1}), rows(k), rows(v));
    if (sums.defined()) {
      sums.copy_(unpad(padded_sums));
    }
    return unpad(output);
  };
}

Attend gathered(const Kernel& kernel, const Problem& paged) {
  Problem varlen = bare(paged, Layout::varlen);
  varlen.q_offsets = paged.q_offsets;
  varlen.kv_offsets = paged.kv_offsets;
  varlen.log_sum_exp = paged.log_sum_exp;
  return [attend = kernel.plan(varlen),
          pick = TokenPicker(slots_to_gather(paged), paged.block_size, paged.device)](
             const Tensor& q, const Tensor& k, const Tensor& v) {
    return attend(q, pick(k), pick(v));
  };
}

Attend in_pages(const Kernel& kernel, const Problem& varlen) {
  Problem paged = varlen;
  paged.layout = Layout::paged;
  paged.block_size = varlen.params.get<std::int64_t>("page", 16);
  if (paged.block_size < 1) {
    throw InputError("the parameter 'page' must be at least 1");
  }
  const std::int64_t blocks = (varlen.kv_length + paged.block_size - 1) / paged.block_size;
  paged.block_table = at::arange(varlen.batch * blocks, at::kInt).view({varlen.batch, blocks});
  const Padding keys = pad_sequences(varlen.kv_offsets, blocks * paged.block_size, false);
  return [attend = kernel.plan(paged), index = upload(keys.tokens, varlen.device),
          size = paged.block_size](const Tensor& q, const Tensor& k, const Tensor& v) {
    return attend(q, k.index_select(0, index).unflatten(0, {-1, size}),
                  v.index_select(0, index).unflatten(0, {-1, size}));
  };
}

}  // namespace torchlap::attention::detail
