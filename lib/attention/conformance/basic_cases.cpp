#include <algorithm>

#include "attention/conformance/suite_builder.hpp"

namespace torchlap::attention::detail {
namespace {

constexpr std::array<std::int64_t, 20> kTileEdges{1,  2,  3,  7,  8,  9,   15,  16,  17,  31,
                                                  32, 33, 63, 64, 65, 127, 128, 129, 255, 257};
constexpr std::array kHidingPatterns{MaskPattern::left, MaskPattern::right, MaskPattern::middle,
                                     MaskPattern::random, MaskPattern::rows};
constexpr std::array kBasicMaskTypes{MaskType::boolean, MaskType::additive, MaskType::bias};
constexpr std::array kStridedViews{View::sliced, View::transposed, View::packed, View::stepped};
constexpr int kMixtures = 32;

void add_sizes(SuiteBuilder& suite) {
  for (const std::int64_t length : kTileEdges) {
    suite.add(length, length);
    suite.add(length, length).causal =
        suite.pick(std::array{Causal::top_left, Causal::bottom_right});
  }
  for (const std::int64_t dim : kHeadSizes) {
    suite.add().dim = dim;
  }
  for (const std::int64_t dim : suite.head_sizes) {
    if (std::ranges::count(kHeadSizes, dim) == 0) {
      suite.add().dim = dim;
    }
  }
  for (const auto& [q, kv] : {std::pair{1, 40}, {5, 64}, {33, 130}, {65, 17}, {9, 1}}) {
    for (const Causal causal : kCausalKinds) {
      suite.add(q, kv).causal = causal;
    }
  }
}

void add_options(SuiteBuilder& suite) {
  for (const std::int64_t group : {2, 3, 6}) {
    CaseSpec& spec = suite.add();
    spec.heads = 6;
    spec.group = group;
  }
  suite.add().scale = 0.3;
  const Indices& sizes = suite.head_sizes;
  suite.add().value_dim = suite.plain.dim == sizes.front() ? sizes.back() : sizes.front();
  suite.add().logits = Logits::large;
  suite.add(130, 130).logits = Logits::large;
  for (const View view : kStridedViews) {
    suite.add().view = view;
  }
  for (const auto& [q, kv, window] :
       {std::tuple{70, 70, 16}, {37, 37, 1}, {1, 70, 9}, {20, 150, 33}}) {
    for (const Causal causal : {Causal::top_left, Causal::bottom_right}) {
      CaseSpec& spec = suite.add(q, kv);
      spec.causal = causal;
      spec.window = window;
    }
  }
}

void add_masks(SuiteBuilder& suite) {
  for (const MaskPattern pattern : kHidingPatterns) {
    for (const MaskType type : kBasicMaskTypes) {
      CaseSpec& spec = suite.add(70, 70);
      spec.mask = pattern;
      spec.mask_type = type;
      spec.mask_shape = pattern == MaskPattern::rows ? "b1qk" : "b11k";
    }
  }
  for (const char* shape : kMaskShapes) {
    CaseSpec& spec = suite.add();
    spec.mask = MaskPattern::random;
    spec.mask_shape = shape;
  }
  // Whole tiles of hidden keys before the first that is seen.
  suite.add(3, 1100).mask = MaskPattern::left;
}

void add_mixture(SuiteBuilder& suite) {
  const std::int64_t q = suite.pick(kTileEdges);
  CaseSpec& spec = suite.add(q, suite.one_in(2) ? q : suite.pick(kTileEdges));
  spec.dim = suite.pick(suite.head_sizes);
  spec.batch += suite.below(2);
  spec.group = suite.one_in(3) ? 2 : 1;
  spec.heads = spec.group * (1 + suite.below(2));
  spec.causal = suite.pick(kCausalKinds);
  spec.window = spec.causal != Causal::none && suite.one_in(4) ? 1 + suite.below(spec.kv) : 0;
  spec.scale = suite.one_in(4) ? 0.05 : 0;
  spec.view = suite.one_in(2) ? suite.pick(kStridedViews) : View::contiguous;
  spec.page = suite.pick(std::array{1, 8, 16, 32, 256});
  if (suite.dense() && suite.one_in(2)) {
    spec.mask = suite.pick(kHidingPatterns);
    spec.mask_type = suite.pick(kBasicMaskTypes);
    spec.mask_shape = suite.pick(kMaskShapes);
  }
}

}  // namespace

void add_basic_cases(SuiteBuilder& suite) {
  add_sizes(suite);
  add_options(suite);
  if (suite.dense()) {
    add_masks(suite);
  }
  for (int i = 0; i < kMixtures; ++i) {
    add_mixture(suite);
  }
  for (const auto& [q, kv, causal] : {std::tuple{513, 513, Causal::none},
                                      {1025, 1025, Causal::none},
                                      {1031, 1031, Causal::top_left},
                                      {1, 2051, Causal::none},
                                      {70, 1090, Causal::bottom_right}}) {
    suite.add_single(q, kv).causal = causal;
  }
}

}  // namespace torchlap::attention::detail
