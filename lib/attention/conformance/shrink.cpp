#include "attention/conformance/shrink.hpp"

#include <algorithm>

#include "attention/cases/case_tensors.hpp"
#include "attention/conformance/checks.hpp"
#include "attention/conformance/claims.hpp"

namespace torchlap::attention::detail {
namespace {

/// In runs of a small case.
constexpr double kShrinkingBudget = 300;
/// So many times the tolerance.
constexpr double kGrossFault = 4;

double cost_of(const CaseSpec& spec) {
  return 1 + (spec.scores() + spec.input_elements()) / 0x1p18;
}

void add_plainer_specs(const CaseSpec& spec, std::vector<CaseSpec>& simpler) {
  const auto with = [&]() -> CaseSpec& { return simpler.emplace_back(spec); };
  CaseSpec& unmasked = with();
  unmasked.mask = MaskPattern::none;
  unmasked.padding.clear();
  unmasked.q_padding.clear();
  CaseSpec& without_lengths = with();
  without_lengths.lengths.clear();
  without_lengths.q_lengths.clear();
  with().window = 0;
  with().causal = spec.window > 0 ? spec.causal : Causal::none;
  with().view = View::contiguous;
  with().logits = Logits::normal;
  with().values = Values::normal;
  with().scale = 0;
  with().softcap = 0;
  with().sinks = false;
  with().log_sum_exp = false;
  with().value_dim = 0;
  with().group = 1;
  with().mask_type = MaskType::boolean;
  with().mask_shape = "b11k";
  with().mask_view = MaskView::contiguous;
  with().dtype = at::kFloat;
}

void add_smaller_specs(const CaseSpec& spec, std::vector<CaseSpec>& simpler) {
  const auto with = [&]() -> CaseSpec& { return simpler.emplace_back(spec); };
  with().dim = std::min(spec.dim, kMinUsualHead);
  with().batch = (spec.batch + 1) / 2;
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
}

/// Each way of making a case one step simpler.
std::vector<CaseSpec> simpler_specs(const CaseSpec& spec) {
  std::vector<CaseSpec> simpler;
  add_plainer_specs(spec, simpler);
  add_smaller_specs(spec, simpler);
  std::erase(simpler, spec);
  std::erase_if(simpler, [&](const CaseSpec& other) {
    const bool names_tokens =
        other.has_lengths() || !other.padding.empty() || !other.q_padding.empty();
    return names_tokens && (other.batch != spec.batch || other.q != spec.q || other.kv != spec.kv);
  });
  return simpler;
}

class Shrinker {
 public:
  Shrinker(const Kernel& kernel, const Failure& first, const ConformanceOptions& options)
      : kernel_(kernel), first_(first), options_(options) {}

  std::optional<Failure> fails_alike(const CaseSpec& spec, bool explain, double slack = 1) const {
    try {
      auto failure = run_case(kernel_, spec, options_, explain, slack).failure;
      return failure && failure->check == first_.check ? failure : std::nullopt;
    } catch (const Unsupported&) {
      return std::nullopt;
    }
  }

  CaseSpec smallest_like(CaseSpec smallest) const {
    // A gross fault must not be shrunk into a case that merely rounds badly.
    const double slack = fails_alike(smallest, false, kGrossFault) ? kGrossFault : 1;
    double budget = kShrinkingBudget;
    for (bool shrunk = true; shrunk;) {
      shrunk = false;
      for (const CaseSpec& spec : simpler_specs(smallest)) {
        budget -= cost_of(spec);
        if (budget >= 0 && fails_alike(spec, false, slack)) {
          smallest = spec;
          shrunk = true;
          break;
        }
      }
    }
    return smallest;
  }

 private:
  const Kernel& kernel_;
  const Failure& first_;
  const ConformanceOptions& options_;
};

}  // namespace

Failure shrink(const Kernel& kernel, const CaseSpec& found, const Failure& first,
               const ConformanceOptions& options) {
  const Shrinker shrinker(kernel, first, options);
  const bool stays =
      !found.file.empty() || is_large(found) || cost_of(found) > kShrinkingBudget / 8;
  const CaseSpec smallest = stays ? found : shrinker.smallest_like(found);
  Failure failure = stays ? first : shrinker.fails_alike(smallest, false).value_or(first);
  // In a tiny case several mistakes give one output, so the first case tells them apart better.
  for (const CaseSpec& spec : {found, smallest}) {
    if (failure.cause.empty() && !is_heavy(spec) && !is_large(spec)) {
      failure.cause = shrinker.fails_alike(spec, true).value_or(Failure{}).cause;
    }
  }
  failure.found = to_line(found);
  failure.shrunk = to_line(smallest);
  std::ranges::move(claims_of(smallest), std::back_inserter(failure.claims));
  return failure;
}

}  // namespace torchlap::attention::detail
