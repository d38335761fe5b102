// Many faults need two features at once. Random mixtures would find those at some seeds only.
#include <algorithm>
#include <functional>
#include <set>

#include "attention/conformance/claims.hpp"
#include "attention/conformance/suite_builder.hpp"

namespace torchlap::attention::detail {
namespace {

using Change = std::function<void(CaseSpec&)>;
/// Alternatives, of which a case has one.
using Axis = std::vector<Change>;

template <class Field>
Axis axis_of(Field CaseSpec::* field, const std::type_identity_t<std::vector<Field>>& values) {
  Axis axis;
  for (const Field& value : values) {
    axis.emplace_back([=](CaseSpec& spec) { spec.*field = value; });
  }
  return axis;
}

template <class Field>
Axis axis_of(Field CaseSpec::* first, std::int64_t CaseSpec::* second,
             const std::type_identity_t<std::vector<std::pair<Field, std::int64_t>>>& values) {
  Axis axis;
  for (const auto& both : values) {
    axis.emplace_back([=](CaseSpec& spec) { std::tie(spec.*first, spec.*second) = both; });
  }
  return axis;
}

/// An index into each axis.
using Selected = std::vector<std::size_t>;
/// An axis and its choice, and a later axis and its choice.
using ChoicePair = std::array<std::size_t, 4>;

std::vector<ChoicePair> pairs_in(const Selected& selected) {
  std::vector<ChoicePair> pairs;
  for (std::size_t a = 0; a < selected.size(); ++a) {
    for (std::size_t b = a + 1; b < selected.size(); ++b) {
      pairs.push_back({a, selected[a], b, selected[b]});
    }
  }
  return pairs;
}

std::set<ChoicePair> all_pairs(const std::vector<Axis>& axes) {
  std::set<ChoicePair> pairs;
  for (std::size_t a = 0; a < axes.size(); ++a) {
    for (std::size_t b = a + 1; b < axes.size(); ++b) {
      for (std::size_t both = 0; both < axes[a].size() * axes[b].size(); ++both) {
        pairs.insert({a, both / axes[b].size(), b, both % axes[b].size()});
      }
    }
  }
  return pairs;
}

/// Of a few random selections with the first missing pair, the one that has the most others.
Selected best_selection(SuiteBuilder& suite, const std::vector<Axis>& axes,
                        const std::set<ChoicePair>& missing) {
  constexpr int kTries = 24;
  const ChoicePair wanted = *missing.begin();
  Selected best;
  std::int64_t most = 0;
  for (int i = 0; i < kTries; ++i) {
    Selected selected;
    for (const Axis& axis : axes) {
      selected.push_back(suite.below(std::ssize(axis)));
    }
    selected[wanted[0]] = wanted[1];
    selected[wanted[2]] = wanted[3];
    const std::int64_t count = std::ranges::count_if(
        pairs_in(selected), [&](const ChoicePair& pair) { return missing.contains(pair); });
    if (count > most) {
      most = count;
      best = std::move(selected);
    }
  }
  return best;
}

/// Adds changed copies of `base`, until each two changes that the kernel claims have met.
void cover_pairs(SuiteBuilder& suite, const CaseSpec& base, std::vector<Axis> axes) {
  for (Axis& axis : axes) {
    std::erase_if(axis, [&](const Change& change) {
      CaseSpec spec = base;
      change(spec);
      return unclaimed_feature(spec, suite.support).has_value();
    });
  }
  std::erase_if(axes, [](const Axis& axis) { return axis.empty(); });
  for (std::set<ChoicePair> missing = all_pairs(axes); !missing.empty();) {
    const Selected selected = best_selection(suite, axes, missing);
    CaseSpec& spec = suite.add();
    spec.mask = base.mask;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      axes[axis][selected[axis]](spec);
    }
    for (const ChoicePair& pair : pairs_in(selected)) {
      missing.erase(pair);
    }
  }
}

void add_feature_axes(const Features& features, std::vector<Axis>& axes) {
  if (features.softcap) {
    axes.push_back(axis_of(&CaseSpec::softcap, {0, 1.5}));
  }
  if (features.sinks) {
    axes.push_back(axis_of(&CaseSpec::sinks, {false, true}));
  }
  if (features.log_sum_exp) {
    axes.push_back(axis_of(&CaseSpec::log_sum_exp, {false, true}));
  }
}

std::vector<Axis> unmasked_axes(const SuiteBuilder& suite) {
  const Indices& claimed = suite.support.head_dims;
  std::vector<Axis> axes{
      axis_of(&CaseSpec::q, &CaseSpec::kv,
              {{1, 65}, {1, 256}, {8, 97}, {33, 33}, {64, 64}, {40, 161}, {70, 33}}),
      axis_of(&CaseSpec::causal, &CaseSpec::window,
              {{Causal::none, 0},
               {Causal::top_left, 0},
               {Causal::bottom_right, 0},
               {Causal::top_left, 19},
               {Causal::bottom_right, 19},
               {Causal::bottom_right, 32}}),
      axis_of(&CaseSpec::heads, &CaseSpec::group, {{1, 1}, {3, 1}, {4, 2}, {6, 3}, {4, 4}}),
      axis_of(&CaseSpec::batch, {1, 3}),
      axis_of(&CaseSpec::dim, claimed.empty() ? Indices{32, 40, 64, 128} : claimed),
      axis_of(&CaseSpec::value_dim, {0, suite.smallest_head()}),
      axis_of(&CaseSpec::scale, {0, 0.2})};
  if (suite.plain.layout == Layout::paged) {
    axes.push_back(axis_of(&CaseSpec::page, {1, 16, 24, 64}));
  }
  add_feature_axes(suite.features, axes);
  return axes;
}

std::vector<Axis> masked_axes(const SuiteBuilder& suite) {
  std::vector<Axis> axes{
      axis_of(&CaseSpec::mask, {MaskPattern::left, MaskPattern::right, MaskPattern::middle,
                                MaskPattern::random, MaskPattern::rows, MaskPattern::documents}),
      axis_of(&CaseSpec::mask_shape, {kMaskShapes.begin(), kMaskShapes.end()}),
      axis_of(&CaseSpec::mask_type,
              {MaskType::boolean, MaskType::additive, MaskType::bias, MaskType::lowest}),
      axis_of(&CaseSpec::mask_view,
              {MaskView::contiguous, MaskView::sliced, MaskView::transposed, MaskView::expanded}),
      axis_of(&CaseSpec::q, &CaseSpec::kv, {{1, 65}, {8, 130}, {33, 33}, {64, 64}, {40, 17}}),
      axis_of(&CaseSpec::causal, &CaseSpec::window,
              {{Causal::none, 0}, {Causal::top_left, 0}, {Causal::bottom_right, 19}}),
      axis_of(&CaseSpec::heads, &CaseSpec::group, {{3, 1}, {4, 2}}),
      axis_of(&CaseSpec::scale, {0, 0.2})};
  add_feature_axes(suite.features, axes);
  return axes;
}

}  // namespace

void add_pair_cases(SuiteBuilder& suite) {
  CaseSpec base = suite.plain;
  cover_pairs(suite, base, unmasked_axes(suite));
  if (suite.dense()) {
    base.mask = MaskPattern::random;
    cover_pairs(suite, base, masked_axes(suite));
  }
}

}  // namespace torchlap::attention::detail
