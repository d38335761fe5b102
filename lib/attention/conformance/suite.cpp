#include <algorithm>

#include "attention/conformance/suite_builder.hpp"

namespace torchlap::attention::detail {

SuiteBuilder::SuiteBuilder(Layout layout, at::ScalarType dtype, const ConformanceOptions& options,
                           const Features& claimed, std::vector<CaseSpec>& specs)
    : support(options.support),
      features(claimed),
      head_sizes(options.support.head_dims),
      plain{.layout = layout,
            .dtype = dtype,
            .batch = is_dense(layout) ? 2 : 4,
            .heads = 2,
            .q = 37,
            .kv = 37,
            .page = 16},
      random_(options.seed * 1024 + static_cast<std::uint64_t>(dtype) * 4 +
              static_cast<std::uint64_t>(layout)),
      specs_(&specs) {
  if (head_sizes.empty()) {
    head_sizes.assign(kHeadSizes.begin(), kHeadSizes.end());
  } else if (std::ranges::count(head_sizes, plain.dim) == 0) {
    plain.dim = head_sizes.front();
  }
}

CaseSpec& SuiteBuilder::add(std::int64_t q, std::int64_t kv) {
  CaseSpec& spec = specs_->emplace_back(plain);
  spec.q = q;
  spec.kv = kv;
  spec.seed = below(1'000'000);
  return spec;
}

CaseSpec& SuiteBuilder::add_single(std::int64_t q, std::int64_t kv) {
  CaseSpec& spec = add(q, kv);
  spec.batch = spec.heads = 1;
  return spec;
}

std::int64_t SuiteBuilder::smallest_head() const { return std::ranges::min(head_sizes); }

std::vector<CaseSpec> suite_of(Layout layout, const ConformanceOptions& options,
                               const Features& features) {
  const auto is_claimed = [&](at::ScalarType dtype) {
    return std::ranges::count(options.support.dtypes, dtype) > 0;
  };
  std::vector<CaseSpec> specs;
  std::vector<SuiteBuilder> builders;
  for (const at::ScalarType dtype : {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble}) {
    if (dtype != at::kDouble || is_claimed(dtype)) {
      builders.emplace_back(layout, dtype, options, features, specs);
    }
  }
  for (const auto add_cases : {add_basic_cases, add_value_cases, add_path_cases, add_feature_cases,
                               add_pair_cases, add_long_cases}) {
    for (SuiteBuilder& builder : builders) {
      add_cases(builder);
    }
  }
  // These take seconds, and an index does not depend on the dtype: so they run in one. For the
  // largest it is the narrowest, which needs the least memory.
  SuiteBuilder* widest = nullptr;
  SuiteBuilder* narrowest = nullptr;
  for (SuiteBuilder& builder : builders) {
    if (is_claimed(*builder.plain.dtype)) {
      widest = widest != nullptr ? widest : &builder;
      narrowest = narrowest != nullptr && builder.plain.dtype == at::kDouble ? narrowest : &builder;
    }
  }
  if (widest != nullptr) {
    add_large_mask_case(*widest);
  }
  if (narrowest != nullptr && options.large) {
    add_large_cases(*narrowest);
  }
  return specs;
}

}  // namespace torchlap::attention::detail
