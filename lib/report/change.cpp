#include "report/change.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "report/phrases.hpp"
#include "report/wording.hpp"

namespace torchlap::detail {
namespace {

/// Of the slower workloads, and of the faster.
constexpr std::size_t kMaxChangeLines = 4;

Comparisons with_verdict(Comparisons comparisons, Verdict verdict) {
  std::erase_if(comparisons, [&](const Comparison* one) { return one->verdict != verdict; });
  return comparisons;
}

/// `where` is "", or as in " on batch".
std::string change_sentence(const Comparison& comparison, const std::string& where) {
  constexpr std::array kOpenings{"The new build is faster", "The new build is slower", "No change",
                                 "No verdict"};
  return fmt::format(
      "{}{}: {} the speed of the old.", kOpenings.at(static_cast<std::size_t>(comparison.verdict)),
      where, speedup_with_interval(comparison.speedup, comparison.interval, comparison.paired));
}

std::string change_headline(const Standing& standing, std::int64_t workloads) {
  if (workloads == 1) {
    return change_sentence(*standing.comparisons.front(), "");
  }
  for (const Verdict verdict : {Verdict::slower, Verdict::faster, Verdict::same}) {
    if (standing.count(verdict) > 0) {
      return fmt::format("The new build is {}.",
                         verdict_counts(standing, verdict, "the old", workloads));
    }
  }
  const auto [lowest, highest] =
      std::ranges::minmax(standing.comparisons, {}, &Comparison::speedup);
  return fmt::format(
      "No verdict on any workload. The {}estimates put the new build at {} to {} the speed of the "
      "old.",
      lowest->paired ? "" : "unpaired ", rounded_speedup(lowest->speedup),
      rounded_speedup(highest->speedup));
}

/// The largest changes first.
void add_change_lines(std::vector<std::string>& lines, Comparisons changed) {
  std::ranges::stable_sort(changed, std::greater(), [](const Comparison* comparison) {
    return std::abs(std::log(comparison->speedup));
  });
  changed.resize(std::min(changed.size(), kMaxChangeLines));
  for (const Comparison* comparison : changed) {
    lines.push_back(change_sentence(*comparison, " on " + name_text(comparison->workload)));
  }
}

}  // namespace

bool compares_old_with_new(const Results& results) {
  // A study's own backends may have these names too.
  const bool between_builds =
      results.environment.get("isolation", "") == "build" || (results.sweep && !results.paired);
  return between_builds && !results.comparisons.empty() &&
         backends_of(results) == Row{"old", "new"};
}

Answer change_answer(const Results& results, std::int64_t workloads) {
  Standing standing{.backend = "new"};
  for (const Comparison& comparison : results.comparisons) {
    standing.comparisons.push_back(&comparison);
  }
  Answer answer{.headline = change_headline(standing, workloads)};
  // Launches, and not the budget, limit most of these comparisons, so only a known need is told.
  if (std::ranges::any_of(results.comparisons,
                          [](const Comparison& one) { return one.budget_needed_s.has_value(); })) {
    answer.headline = join_sentences(
        {answer.headline, budget_advice(with_verdict(standing.comparisons, Verdict::unresolved))});
  }
  if (wrong_backends(results).contains(standing.backend)) {
    answer.lines.push_back(
        std::exchange(answer.headline, "The new build gives wrong results, whatever its speed."));
  }
  if (workloads > 1) {
    add_change_lines(answer.lines, with_verdict(standing.comparisons, Verdict::slower));
    add_change_lines(answer.lines, with_verdict(standing.comparisons, Verdict::faster));
  }
  return answer;
}

}  // namespace torchlap::detail
