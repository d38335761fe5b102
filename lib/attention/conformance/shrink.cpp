#include "attention/conformance/checks.hpp"

#include <algorithm>

#include "attention/conformance/claims.hpp"
#include "core/strings.hpp"

namespace torchlap::attention::detail {
namespace {

/// In runs of a small case.
constexpr double kShrinkingBudget = 300;
/// So many times the tolerance.
constexpr double kGrossFault = 4;

double cost_of(const CaseSpec& spec) {
  return 1 + (spec.scores() + spec.input_elements()) / 0x1p18;
}

/// Each way of making a case one step simpler: without one field, then smaller.
std::vector<CaseSpec> simpler_specs(const CaseSpec& spec) {
  std::vector<CaseSpec> simpler;
  const std::vector<std::string> fields = torchlap::detail::words(to_line(spec));
  for (const std::string& field : fields) {
    constexpr std::array kKept{"layout", "dtype", "batch", "heads", "q",
                               "kv",     "dim",   "page",  "seed"};
    const std::string name = field.substr(0, field.find('='));
    const bool holds_window = name == "causal" && (spec.window > 0 || spec.ahead);
    if (std::ranges::count(kKept, name) == 0 && !holds_window) {
      std::vector<std::string> others = fields;
      std::erase(others, field);
      simpler.push_back(parse_spec(others, false));
    }
  }
  const auto with = [&]() -> CaseSpec& { return simpler.emplace_back(spec); };
  with().dtype = at::kFloat;
  with().dim = std::min(spec.dim, kMinUsualHead);
  with().batch = (spec.batch + 1) / 2;
  with().batch = std::max<std::int64_t>(spec.batch - 1, 1);
  with().heads = std::max(spec.heads - spec.group, spec.group);
  // Halves, then quarters and so on, so that a tile's edge is found in a few steps.
  for (std::int64_t cut = std::max(spec.q, spec.kv) / 2; cut > 0; cut /= 2) {
    const auto shorter = [&](std::int64_t length) {
      return std::max<std::int64_t>(length - cut, 1);
    };
    with().q = shorter(spec.q);
    simpler.back().kv = shorter(spec.kv);  // both at once, then each alone
    with().q = shorter(spec.q);
    with().kv = shorter(spec.kv);
  }
  with().window = std::min(spec.window, std::max<std::int64_t>(spec.window / 2, 1));

  std::erase(simpler, spec);
  std::erase_if(simpler, [&](const CaseSpec& other) {
    const bool names_tokens =
        other.has_lengths() || !other.padding.empty() || !other.q_padding.empty();
    return names_tokens && (other.batch != spec.batch || other.q != spec.q || other.kv != spec.kv);
  });
  return simpler;
}

struct Shrinker {
  const Kernel& kernel;
  const std::string& check;
  const ConformanceOptions& options;

  std::optional<Failure> fails_alike(const CaseSpec& spec, bool explain, double slack = 1) const {
    try {
      auto failure = run_case(kernel, spec, options, explain, slack).failure;
      return failure && failure->check == check ? failure : std::nullopt;
    } catch (const Unsupported&) {
      return std::nullopt;
    }
  }

  /// What in the list, if anything, the failure of `found` seems to need before it: the first case
  /// of its sizes, if it passes with sizes that the kernel has not met.
  const CaseSpec* likely_culprit(const CaseSpec& found, std::span<const CaseSpec> earlier) const {
    const auto sizes = [](const CaseSpec& s) {
      return std::tie(s.layout, s.dtype, s.batch, s.heads, s.group, s.q, s.kv, s.dim);
    };
    const auto first = std::ranges::find(earlier, sizes(found), sizes);
    CaseSpec unmet = found;
    unmet.heads = 11 * found.group;
    unmet.q += 64;
    unmet.kv += 64;
    try {
      return first == earlier.end() || is_heavy(unmet) ||
                     run_case(kernel, unmet, options, false).failure
                 ? nullptr
                 : &*first;
    } catch (const Unsupported&) {
      return nullptr;
    }
  }

  CaseSpec smallest_like(CaseSpec smallest) const {
    // A gross fault must not be shrunk into a case that merely rounds badly.
    const double slack = fails_alike(smallest, false, kGrossFault) ? kGrossFault : 1;
    double budget = kShrinkingBudget;
    while (true) {
      const std::vector<CaseSpec> simpler = simpler_specs(smallest);
      const auto next = std::ranges::find_if(simpler, [&](const CaseSpec& spec) {
        budget -= cost_of(spec);
        return budget >= 0 && fails_alike(spec, false, slack);
      });
      if (next == simpler.end()) {
        return smallest;
      }
      smallest = *next;
    }
  }
};

/// The fewest lines, found by halving, with which a new process fails.
std::vector<std::string> lines_that_fail(const Failure& failure, std::span<const CaseSpec> earlier,
                                         const auto& fails) {
  const auto after = [&](std::span<const CaseSpec> some) {
    std::vector<std::string> lines(some.size());
    std::ranges::transform(some, lines.begin(), to_line);
    lines.push_back(failure.found);
    return lines;
  };
  if (fails({failure.shrunk})) {
    return {failure.shrunk};
  }
  constexpr std::size_t kMaxLines = 4000;  // a command line must hold half of them
  constexpr std::size_t kMaxShown = 100;
  earlier = earlier.last(fails({failure.found}) ? 0 : std::min(earlier.size(), kMaxLines));
  while (earlier.size() > 1) {
    const std::size_t half = earlier.size() / 2;
    if (fails(after(earlier.first(half)))) {
      earlier = earlier.first(half);
    } else if (fails(after(earlier.subspan(half)))) {
      earlier = earlier.subspan(half);
    } else {
      return after(earlier.size() <= kMaxShown && fails(after(earlier)) ? earlier
                                                                        : earlier.first(0));
    }
  }
  return after(earlier);
}

}  // namespace

Failure shrink(const Kernel& kernel, const CaseSpec& found, const Failure& first,
               std::span<const CaseSpec> earlier, const ConformanceOptions& options) {
  const Shrinker shrinker{kernel, first.check, options};
  const bool stays =
      !found.file.empty() || is_large(found) || cost_of(found) > kShrinkingBudget / 8;
  const CaseSpec* culprit =
      options.fail_in_new_process ? nullptr : shrinker.likely_culprit(found, earlier);
  const CaseSpec smallest = stays || culprit != nullptr ? found : shrinker.smallest_like(found);
  Failure failure = stays ? first : shrinker.fails_alike(smallest, false).value_or(first);
  // In a tiny case several mistakes give one output, so the first case tells them apart better.
  for (const CaseSpec& spec : {found, smallest}) {
    if (failure.cause.empty() && !is_heavy(spec) && !is_large(spec)) {
      failure.cause = shrinker.fails_alike(spec, true).value_or(Failure{}).cause;
    }
  }
  failure.found = to_line(found);
  failure.shrunk = (culprit != nullptr ? to_line(*culprit) + kThen : "") + to_line(smallest);
  if (const auto& fails = options.fail_in_new_process; fails && !earlier.empty()) {
    failure.shrunk = torchlap::detail::join(lines_that_fail(failure, earlier, fails), kThen);
  }
  std::ranges::move(claims_of(smallest), std::back_inserter(failure.claims));
  return failure;
}

}  // namespace torchlap::attention::detail
