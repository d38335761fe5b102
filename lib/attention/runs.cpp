#include "attention/runs.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <span>
#include <utility>

#include "attention/masks.hpp"

namespace torchlap::attention::detail {
namespace {

using KeyList = std::span<const std::int64_t>;

// Packing may hold this many copies of every key, or this many elements of keys if that is more.
constexpr std::int64_t kMaxKeyCopies = 16;
constexpr std::int64_t kMaxKeyElements = std::int64_t{1} << 26U;

/// Bool [batch, q or 1, kv] on the CPU.
at::Tensor packable_mask(const Problem& dense) {
  at::Tensor mask = dense.mask.defined() ? dense.mask.cpu() : at::ones({1, 1, 1, 1}, at::kBool);
  for (const std::int64_t dim : {1, 2}) {
    if (mask.stride(dim) == 0) {
      mask = mask.narrow(dim, 0, 1);
    }
  }
  const at::Tensor left_in = keys_left_in(mask);
  if (mask.is_floating_point() && has_effect(mask.masked_fill(left_in.logical_not(), 0))) {
    throw Unsupported("a varlen kernel takes no bias, and this mask does more than hide keys");
  }
  if (left_in.size(1) > 1 && !left_in.equal(left_in.narrow(1, 0, 1).expand_as(left_in))) {
    throw Unsupported("a varlen kernel cannot take a mask that differs between heads");
  }
  return left_in.select(1, 0).expand({dense.batch, -1, dense.kv_length});
}

/// Calls `visit(query, keys)` for each query that is not padding and sees a key. A list stays valid
/// during the next call.
template <class Visit>
void for_each_query(const Problem& dense, const at::Tensor& mask, const at::Tensor& rows,
                    const Visit& visit) {
  const auto left_in = mask.accessor<bool, 3>();
  const auto wanted = rows.accessor<bool, 2>();
  Indices list;
  Indices retired;  // holds the last list that was visited, while the next is made
  bool visited = false;
  Indices before(dense.kv_length + 1);  // how many keys of the list come before each key
  const auto make_list = [&](std::int64_t b, std::int64_t row) {
    if (std::exchange(visited, false)) {
      list.swap(retired);
    }
    list.clear();
    const auto keys = left_in[b][row];
    for (std::int64_t key = 0; key < dense.kv_length; ++key) {
      if (keys[key]) {
        list.push_back(b * dense.kv_length + key);
      }
      before[key + 1] = std::ssize(list);
    }
  };
  for (std::int64_t b = 0; b < dense.batch; ++b) {
    for (std::int64_t row = 0; row < dense.q_length; ++row) {
      if (row < mask.size(1)) {
        make_list(b, row);
      }
      const auto [first, last] = keys_in_reach(dense, row);
      if (wanted[b][row] && before[last] > before[first]) {
        visit(b * dense.q_length + row,
              KeyList(list).subspan(before[first], before[last] - before[first]));
        visited = true;
      }
    }
  }
}

bool same_keys(KeyList a, KeyList b) {
  return a.size() == b.size() && (a.data() == b.data() || std::ranges::equal(a, b));
}

class RunBuilder {
 public:
  RunBuilder(std::int64_t widest, std::int64_t most_keys)
      : widest_(widest), keys_left_(most_keys) {}

  void add(std::int64_t query, KeyList keys) {
    const bool open = !queries_.empty();
    if (open && !grows_ && same_keys(keys, previous_)) {
      // It joins a run of constant keys.
    } else if (open && (grows_ || queries_.size() == 1) && follows(keys)) {
      grows_ = true;
      keys_.push_back(keys.back());
    } else {
      close();
      keys_.assign(keys.begin(), keys.end());
    }
    queries_.push_back(query);
    previous_ = keys;
  }

  std::vector<Runs> finish() {
    close();
    std::vector<Runs> kinds;
    if (!any_growing_) {
      causal_.causal = Causal::none;
    }
    for (Runs* runs : {&causal_, &constant_}) {
      if (!runs->queries.empty()) {
        kinds.push_back(std::move(*runs));
      }
    }
    return kinds;
  }

 private:
  /// Whether these are the last query's keys and one more, less the oldest once the window is full.
  bool follows(KeyList keys) const {
    const bool full = std::ssize(previous_) == widest_;
    return keys.back() > previous_.back() &&
           same_keys(keys.first(keys.size() - 1), previous_.subspan(full ? 1 : 0));
  }

  void close() {
    if (queries_.empty()) {
      return;
    }
    keys_left_ -= std::ssize(keys_);
    if (keys_left_ < 0) {
      throw Unsupported(
          "this mask is too irregular to pack: most queries need a copy of their keys");
    }
    // A lone query fits either kind, so it makes no second call where it can help it.
    const bool constant = !grows_ && (queries_.size() > 1 || (any_constant_ && !any_growing_));
    Runs& runs = constant ? constant_ : causal_;
    any_constant_ = any_constant_ || constant;
    any_growing_ = any_growing_ || grows_;
    if (std::ssize(keys_) > widest_) {
      runs.window = widest_;
    }
    runs.queries.insert(runs.queries.end(), queries_.begin(), queries_.end());
    runs.keys.insert(runs.keys.end(), keys_.begin(), keys_.end());
    runs.q_offsets.push_back(std::ssize(runs.queries));
    runs.kv_offsets.push_back(std::ssize(runs.keys));
    queries_.clear();
    grows_ = false;
  }

  std::int64_t widest_;
  std::int64_t keys_left_;
  Runs causal_{.causal = Causal::bottom_right};
  Runs constant_;
  bool any_constant_ = false;
  bool any_growing_ = false;

  // The open run.
  Indices queries_;
  Indices keys_;
  KeyList previous_;
  bool grows_ = false;
};

}  // namespace

std::vector<Runs> split_into_runs(const Problem& dense) {
  const at::Tensor mask = packable_mask(dense);
  const at::Tensor rows = dense.query_mask.defined()
                              ? dense.query_mask.cpu()
                              : at::ones({dense.batch, dense.q_length}, at::kBool);
  // No query sees more keys than this, so as a window it changes only the runs that slide. That
  // also finds a window that is drawn into the mask.
  std::int64_t widest = 0;
  for_each_query(dense, mask, rows, [&](std::int64_t, KeyList keys) {
    widest = std::max<std::int64_t>(widest, std::ssize(keys));
  });
  RunBuilder builder(widest, std::max(kMaxKeyCopies * dense.batch * dense.kv_length,
                                      kMaxKeyElements / (dense.kv_heads * dense.head_dim)));
  for_each_query(dense, mask, rows,
                 [&](std::int64_t query, KeyList keys) { builder.add(query, keys); });
  return builder.finish();
}

}  // namespace torchlap::attention::detail
