#include "attention/conformance/suite_builder.hpp"

namespace torchlap::attention::detail {
namespace {

/// One kind of input in a single tile, under causality, under a mask, and in decoding.
void add_on_each_path(SuiteBuilder& suite, Logits logits, Values values) {
  const auto add = [&](std::int64_t q, std::int64_t kv) -> CaseSpec& {
    CaseSpec& spec = suite.add(q, kv);
    spec.logits = logits;
    spec.values = values;
    return spec;
  };
  add(37, 37);
  CaseSpec& causal = add(150, 150);
  causal.causal = Causal::top_left;
  causal.heads = 1;
  if (suite.dense()) {
    add(20, 70).mask = MaskPattern::random;
  }
  // A long sum of equal terms rounds the same way at every step, in a right kernel too.
  CaseSpec& decoding = add(1, values == Values::constant ? 130 : 600);
  decoding.dim = suite.smallest_head();
}

}  // namespace

void add_value_cases(SuiteBuilder& suite) {
  for (const Values values :
       {Values::huge, Values::huge_queries, Values::huge_keys, Values::tiny, Values::offset,
        Values::outliers, Values::zeros, Values::sparse, Values::constant}) {
    add_on_each_path(suite, Logits::normal, values);
  }
  for (const Logits logits : {Logits::large, Logits::huge_products, Logits::huge, Logits::peaked,
                              Logits::rising, Logits::falling}) {
    add_on_each_path(suite, logits, Values::normal);
  }
  for (const Logits logits : {Logits::peaked, Logits::rising, Logits::falling}) {
    suite.add_single(64, 1100).logits = logits;
  }
}

void add_feature_cases(SuiteBuilder& suite) {
  const auto add_with = [&](const auto& set) {
    for (const Logits logits : {Logits::normal, Logits::large, Logits::huge}) {
      CaseSpec& spec = suite.add();
      spec.logits = logits;
      set(spec);
    }
    // Decoding, queries that see no key, and a window.
    for (const auto& [q, kv, window] : {std::tuple{1, 700, 0}, {40, 9, 0}, {70, 300, 20}}) {
      CaseSpec& spec = suite.add(q, kv);
      spec.causal = Causal::bottom_right;
      spec.window = window;
      set(spec);
    }
    CaseSpec& grouped = suite.add(1, 700);
    grouped.heads = 6;
    grouped.group = 3;
    set(grouped);
  };
  if (suite.features.softcap) {
    // A cap of 2 bends normal scores, and one of 50 only large ones.
    add_with([](CaseSpec& spec) { spec.softcap = spec.logits == Logits::normal ? 2 : 50; });
  }
  if (suite.features.sinks) {
    add_with([](CaseSpec& spec) { spec.sinks = true; });
  }
  if (suite.features.log_sum_exp) {
    add_with([](CaseSpec& spec) { spec.log_sum_exp = true; });
  }
}

}  // namespace torchlap::attention::detail
