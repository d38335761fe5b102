#pragma once

#include <array>
#include <random>

#include "attention/conformance/suite.hpp"

namespace torchlap::attention::detail {

inline constexpr std::array<std::int64_t, 15> kHeadSizes{32, 33,  40,  48,  63,  64,  72, 80,
                                                         96, 127, 128, 160, 192, 255, 256};
inline constexpr std::array kCausalKinds{Causal::none, Causal::top_left, Causal::bottom_right};
inline constexpr std::array kMaskShapes{"b11k", "b1qk", "bhqk", "11qk", "1hqk", "111k", "bh1k"};

/// Adds the cases of one layout and dtype to a suite.
class SuiteBuilder {
 public:
  SuiteBuilder(Layout layout, at::ScalarType dtype, const ConformanceOptions& options,
               const Features& claimed, std::vector<CaseSpec>& specs);

  /// A copy of `plain` with a seed of its own, to be changed before the next one is added.
  CaseSpec& add() { return add(plain.q, plain.kv); }
  CaseSpec& add(std::int64_t q, std::int64_t kv);
  /// The same with one sequence of one head.
  CaseSpec& add_single(std::int64_t q, std::int64_t kv);

  // The standard's distributions differ between libraries, and a seed must mean one suite.
  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(random_() % bound); }
  bool one_in(std::int64_t count) { return below(count) == 0; }
  template <class List>
  List::value_type pick(const List& list) {
    return list[below(std::ssize(list))];
  }

  bool dense() const { return is_dense(*plain.layout); }
  /// The smallest, for cases that are large in another way.
  std::int64_t smallest_head() const;

  const Support& support;
  Features features;
  /// Those that the kernel claims, or else a spread from 32 to 256.
  Indices head_sizes;
  CaseSpec plain;

 private:
  std::mt19937_64 random_;
  std::vector<CaseSpec>* specs_;
};

/// Each length, head size, feature and mask alone, then random mixtures of them.
void add_basic_cases(SuiteBuilder& suite);
/// The shapes that kernels keep paths of their own for, and each view on each of them.
void add_path_cases(SuiteBuilder& suite);
/// Cases in which each two choices of shape, heads, causality, mask and so on meet.
void add_pair_cases(SuiteBuilder& suite);
/// Inputs that are not normal noise.
void add_value_cases(SuiteBuilder& suite);
/// Those of the kernel's features.
void add_feature_cases(SuiteBuilder& suite);
/// Long sequences and large batches.
void add_long_cases(SuiteBuilder& suite);
/// A mask past 2^24 elements.
void add_large_mask_case(SuiteBuilder& suite);
/// Offsets past 2^31.
void add_large_cases(SuiteBuilder& suite);

}  // namespace torchlap::attention::detail
