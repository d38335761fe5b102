#include <algorithm>
#include <array>
#include <random>

#include "attention/conformance/suite.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::attention::detail {
namespace {

constexpr std::array<std::int64_t, 15> kHeadSizes{32, 33,  40,  48,  63,  64,  72, 80,
                                                  96, 127, 128, 160, 192, 255, 256};
constexpr std::array<std::int64_t, 20> kTileEdges{1,  2,  3,  7,  8,  9,   15,  16,  17,  31,
                                                  32, 33, 63, 64, 65, 127, 128, 129, 255, 257};
constexpr std::array kCausalKinds{Causal::none, Causal::top_left, Causal::bottom_right};
constexpr std::array kHidingPatterns{MaskPattern::left, MaskPattern::right, MaskPattern::middle,
                                     MaskPattern::random, MaskPattern::rows};
constexpr std::array kAllMaskTypes{MaskType::boolean, MaskType::additive, MaskType::bias};
constexpr std::array kMaskShapes{"b11k", "b1qk", "bhqk", "11qk", "1hqk", "111k", "bh1k"};
constexpr std::array kStridedViews{View::sliced, View::transposed, View::packed, View::stepped};
constexpr int kMixtures = 32;

/// The cases of one layout and dtype.
class SuiteBuilder {
 public:
  SuiteBuilder(Layout layout, at::ScalarType dtype, const ConformanceOptions& options,
               std::vector<CaseSpec>& specs)
      : random_(options.seed * 1024 + static_cast<std::uint64_t>(dtype) * 4 +
                static_cast<std::uint64_t>(layout)),
        head_sizes_(options.support.head_dims),
        plain_{.layout = layout,
               .dtype = dtype,
               .batch = is_dense(layout) ? 2 : 4,
               .heads = 2,
               .q = 37,
               .kv = 37,
               .page = 16},
        specs_(specs) {
    if (head_sizes_.empty()) {
      head_sizes_.assign(kHeadSizes.begin(), kHeadSizes.end());
    } else if (std::ranges::count(head_sizes_, plain_.dim) == 0) {
      plain_.dim = head_sizes_.front();
    }
  }

  void add_sizes() {
    for (const std::int64_t length : kTileEdges) {
      add(length, length);
      add(length, length).causal = pick(std::array{Causal::top_left, Causal::bottom_right});
    }
    for (const std::int64_t dim : kHeadSizes) {
      add().dim = dim;
    }
    for (const std::int64_t dim : head_sizes_) {
      if (std::ranges::count(kHeadSizes, dim) == 0) {
        add().dim = dim;
      }
    }
    for (const auto& [q, kv] : {std::pair{1, 40}, {5, 64}, {33, 130}, {65, 17}, {9, 1}}) {
      for (const Causal causal : kCausalKinds) {
        add(q, kv).causal = causal;
      }
    }
  }

  void add_features() {
    for (const std::int64_t group : {2, 3, 6}) {
      CaseSpec& spec = add();
      spec.heads = 6;
      spec.group = group;
    }
    add().scale = 0.3;
    add().value_dim = plain_.dim == head_sizes_.front() ? head_sizes_.back() : head_sizes_.front();
    add().large_logits = true;
    add(130, 130).large_logits = true;
    for (const View view : kStridedViews) {
      add().view = view;
    }
    for (const auto& [q, kv, window] :
         {std::tuple{70, 70, 16}, {37, 37, 1}, {1, 70, 9}, {20, 150, 33}}) {
      for (const Causal causal : {Causal::top_left, Causal::bottom_right}) {
        CaseSpec& spec = add(q, kv);
        spec.causal = causal;
        spec.window = window;
      }
    }
  }

  void add_masks() {
    for (const MaskPattern pattern : kHidingPatterns) {
      for (const MaskType type : kAllMaskTypes) {
        CaseSpec& spec = add(70, 70);
        spec.mask = pattern;
        spec.mask_type = type;
        spec.mask_shape = pattern == MaskPattern::rows ? "b1qk" : "b11k";
      }
    }
    for (const char* shape : kMaskShapes) {
      CaseSpec& spec = add();
      spec.mask = MaskPattern::random;
      spec.mask_shape = shape;
    }
    // Whole tiles of hidden keys before the first that is seen.
    add(3, 1100).mask = MaskPattern::left;
  }

  void add_mixture() {
    const std::int64_t q = pick(kTileEdges);
    CaseSpec& spec = add(q, one_in(2) ? q : pick(kTileEdges));
    spec.dim = pick(head_sizes_);
    spec.batch += below(2);
    spec.group = one_in(3) ? 2 : 1;
    spec.heads = spec.group * (1 + below(2));
    spec.causal = pick(kCausalKinds);
    spec.window = spec.causal != Causal::none && one_in(4) ? 1 + below(spec.kv) : 0;
    spec.scale = one_in(4) ? 0.05 : 0;
    spec.view = one_in(2) ? pick(kStridedViews) : View::contiguous;
    spec.page = pick(std::array{1, 8, 16, 32, 256});
    if (is_dense(*spec.layout) && one_in(2)) {
      spec.mask = pick(kHidingPatterns);
      spec.mask_type = pick(kAllMaskTypes);
      spec.mask_shape = pick(kMaskShapes);
    }
  }

  void add_long() {
    for (const auto& [q, kv, causal] : {std::tuple{513, 513, Causal::none},
                                        {1025, 1025, Causal::none},
                                        {1031, 1031, Causal::top_left},
                                        {1, 2051, Causal::none},
                                        {70, 1090, Causal::bottom_right}}) {
      CaseSpec& spec = add(q, kv);
      spec.batch = spec.heads = 1;
      spec.causal = causal;
    }
  }

 private:
  // The standard's distributions differ between libraries, and a seed must mean one suite.
  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(random_() % bound); }
  bool one_in(std::int64_t count) { return below(count) == 0; }
  template <class List>
  List::value_type pick(const List& list) {
    return list[below(std::ssize(list))];
  }

  CaseSpec& add() { return add(plain_.q, plain_.kv); }
  CaseSpec& add(std::int64_t q, std::int64_t kv) {
    CaseSpec& spec = specs_.emplace_back(plain_);
    spec.q = q;
    spec.kv = kv;
    spec.seed = below(1'000'000);
    return spec;
  }

  std::mt19937_64 random_;
  Indices head_sizes_;
  CaseSpec plain_;
  std::vector<CaseSpec>& specs_;
};

}  // namespace

std::vector<CaseSpec> suite_of(Layout layout, const ConformanceOptions& options) {
  std::vector<at::ScalarType> dtypes = Support{}.dtypes;
  if (std::ranges::count(options.support.dtypes, at::kDouble) > 0) {
    dtypes.push_back(at::kDouble);
  }
  std::vector<CaseSpec> specs;
  for (const at::ScalarType dtype : dtypes) {
    SuiteBuilder builder(layout, dtype, options, specs);
    builder.add_sizes();
    builder.add_features();
    if (is_dense(layout)) {
      builder.add_masks();
    }
    for (int i = 0; i < kMixtures; ++i) {
      builder.add_mixture();
    }
    builder.add_long();
  }
  return specs;
}

std::vector<CaseSpec> simpler_specs(const CaseSpec& spec) {
  std::vector<CaseSpec> simpler;
  const auto with = [&]() -> CaseSpec& { return simpler.emplace_back(spec); };
  with().mask = MaskPattern::none;
  CaseSpec& without_lengths = with();
  without_lengths.lengths.clear();
  without_lengths.q_lengths.clear();
  with().window = 0;
  with().causal = spec.window > 0 ? spec.causal : Causal::none;
  with().view = View::contiguous;
  with().large_logits = false;
  with().scale = 0;
  with().value_dim = 0;
  with().group = 1;
  with().mask_type = MaskType::boolean;
  with().mask_shape = "b11k";
  with().dtype = at::kFloat;
  with().dim = std::min<std::int64_t>(spec.dim, 32);
  with().batch = std::max<std::int64_t>(spec.batch - 1, 1);
  with().heads = std::max(spec.heads - spec.group, spec.group);
  // Halves, then quarters and so on, so that a tile's edge is found in a few steps.
  for (std::int64_t cut = std::max(spec.q, spec.kv) / 2; cut > 0; cut /= 2) {
    const auto shorter = [&](std::int64_t length) {
      return std::max<std::int64_t>(length - cut, 1);
    };
    CaseSpec& both = with();
    both.q = shorter(spec.q);
    both.kv = shorter(spec.kv);
    with().q = shorter(spec.q);
    with().kv = shorter(spec.kv);
  }
  with().window = std::min(spec.window, std::max<std::int64_t>(spec.window / 2, 1));
  std::erase(simpler, spec);
  std::erase_if(simpler, [&](const CaseSpec& other) {
    return other.has_lengths() &&
           (other.batch != spec.batch || other.q != spec.q || other.kv != spec.kv);
  });
  return simpler;
}

std::optional<std::string> unclaimed_feature(const CaseSpec& spec, const Support& support) {
  if (std::ranges::count(support.dtypes, *spec.dtype) == 0) {
    return dtype_name(*spec.dtype);
  }
  const auto other_size = [&](std::int64_t dim) {
    return dim > 0 && !support.head_dims.empty() && std::ranges::count(support.head_dims, dim) == 0;
  };
  const bool masked = spec.mask != MaskPattern::none;
  for (const auto& [feature, lacking] :
       {std::pair{"other head sizes", other_size(spec.dim) || other_size(spec.value_dim)},
        {"masks", (masked || (spec.has_lengths() && is_dense(*spec.layout))) && !support.masks},
        {"additive_masks",
         masked && spec.mask_type != MaskType::boolean && !support.additive_masks},
        {"top_left", spec.causal == Causal::top_left && !support.top_left},
        {"bottom_right", spec.causal == Causal::bottom_right && !support.bottom_right},
        {"windows", spec.window > 0 && !support.windows},
        {"grouped_heads", spec.group > 1 && !support.grouped_heads},
        {"custom_scale", spec.scale > 0 && !support.custom_scale},
        {"unequal_lengths", spec.q != spec.kv && !support.unequal_lengths},
        {"value_dim", spec.value_dim > 0 && spec.value_dim != spec.dim && !support.value_dim},
        {"strided", spec.view != View::contiguous && !support.strided},
        {"strided_heads", spec.view == View::stepped && !support.strided_heads}}) {
    if (lacking) {
      return feature;
    }
  }
  return std::nullopt;
}

}  // namespace torchlap::attention::detail
