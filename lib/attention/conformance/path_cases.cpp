// A kernel is many kernels: it chooses one by the head size, the number of queries, the group and
// the strides.
#include <algorithm>

#include "attention/conformance/suite_builder.hpp"

namespace torchlap::attention::detail {
namespace {

/// Several tiles of keys at this head size, in prefill and in decoding.
void add_head_size(SuiteBuilder& suite, std::int64_t dim, std::int64_t value_dim = 0) {
  for (const std::int64_t queries : {130, 1}) {
    CaseSpec& spec = suite.add_single(queries, 130);
    spec.dim = dim;
    spec.value_dim = value_dim;
    spec.causal = queries > 1 ? Causal::top_left : Causal::none;
  }
}

void add_head_sizes(SuiteBuilder& suite) {
  for (const std::int64_t dim : suite.head_sizes) {
    add_head_size(suite, dim);
  }
  for (const std::int64_t dim : {8, 16, 20}) {
    suite.add().dim = dim;
  }
  add_head_size(suite, 192, 128);
  add_head_size(suite, 64, 128);
  if (suite.features.large_heads) {
    for (const std::int64_t dim : {257, 320, 384, 512}) {
      add_head_size(suite, dim);
    }
    add_head_size(suite, 512, 256);
  }
}

/// Few queries let a kernel split the keys, and take a group's heads as rows.
void add_decoding(SuiteBuilder& suite) {
  for (const std::int64_t queries : {1, 4}) {
    for (const std::int64_t keys : {97, 700}) {
      for (const std::int64_t group : {1, 4}) {
        for (const std::int64_t window : {-1, 0, 40}) {
          CaseSpec& spec = suite.add(queries, keys);
          spec.dim = keys > 97 ? suite.smallest_head() : spec.dim;
          spec.heads = 2 * group;
          spec.group = group;
          spec.causal = window < 0 ? Causal::none : Causal::bottom_right;
          spec.window = std::max<std::int64_t>(window, 0);
        }
      }
    }
  }
  for (const std::int64_t group : {5, 7, 8, 12, 16, 32}) {
    CaseSpec& spec = suite.add(suite.pick(std::array{1, 2, 8}), 50);
    spec.heads = 2 * group;
    spec.batch = 2;
    spec.group = group;
  }
}

void add_views(SuiteBuilder& suite) {
  for (const View view : {View::sliced, View::transposed, View::packed, View::stepped, View::cache,
                          View::expanded_heads, View::expanded_batch, View::unaligned}) {
    for (const auto& [q, kv] : {std::pair{1, 65}, {33, 33}, {64, 64}}) {
      suite.add(q, kv).view = view;
      CaseSpec& spec = suite.add(q, kv);
      spec.view = view;
      if (suite.dense() && suite.support.masks) {
        spec.mask = MaskPattern::random;
      } else {
        spec.causal = Causal::top_left;
      }
      if (suite.support.grouped_heads && suite.one_in(2)) {
        spec.heads = 4;
        spec.group = 2;
      }
    }
  }
  if (suite.dense() && suite.support.masks) {
    // A kernel may take a tile's lone query, with such keys, for a decoding step.
    CaseSpec& spec = suite.add(65, 65);
    spec.heads = 4;
    spec.view = View::expanded_heads;
    spec.mask = MaskPattern::random;
    spec.mask_shape = "b1qk";
  }
}

/// Calls that differ in one number, for a kernel that keeps a plan for each shape.
void add_near_twins(SuiteBuilder& suite) {
  for (const double scale : {1.0, 0.01}) {
    suite.add().scale = scale;
  }
  // The last three reach one key short of all, all, and past them.
  for (const std::int64_t window : {2, 64, 128, 199, 200, 201}) {
    CaseSpec& spec = suite.add_single(200, 200);
    spec.causal = Causal::bottom_right;
    spec.window = window;
  }
}

/// Tiles in which a mask leaves in all, one or none of the keys.
void add_masked_tiles(SuiteBuilder& suite) {
  for (const MaskPattern pattern : {MaskPattern::documents, MaskPattern::sparse}) {
    for (const MaskType type : {MaskType::boolean, MaskType::additive, MaskType::lowest}) {
      for (const auto& [q, kv] : {std::pair{300, 300}, {2, 1500}}) {
        CaseSpec& spec = suite.add_single(q, kv);
        spec.mask = pattern;
        spec.mask_type = type;
        spec.mask_shape = "11qk";
      }
    }
  }
  for (const MaskPattern pattern : {MaskPattern::left, MaskPattern::rows}) {
    for (const MaskType type : {MaskType::lowest, MaskType::large_bias}) {
      CaseSpec& spec = suite.add(70, 70);
      spec.mask = pattern;
      spec.mask_type = type;
      spec.mask_shape = "b1qk";
    }
  }
}

}  // namespace

void add_path_cases(SuiteBuilder& suite) {
  add_head_sizes(suite);
  add_decoding(suite);
  add_views(suite);
  add_near_twins(suite);
  if (suite.dense()) {
    add_masked_tiles(suite);
  }
  if (suite.plain.layout == Layout::paged) {
    for (const std::int64_t page : {1, 24, 64, 256, 544}) {
      suite.add(3, 600).page = page;
    }
  }
}

}  // namespace torchlap::attention::detail
