#include "report/change.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/strings.hpp"
#include "report/phrases.hpp"
#include "report/wording.hpp"
#include "torchlap/results/slowdown.hpp"

namespace torchlap::detail {
namespace {

/// Of the slower workloads, and of the faster.
constexpr std::size_t kMaxChangeLines = 4;

Comparisons with_verdict(Comparisons comparisons, Verdict verdict) {
  std::erase_if(comparisons, [&](const Comparison* one) { return one->verdict != verdict; });
  return comparisons;
}

/// What is known where there is no verdict. A gate can pass without one, so it says what it rests
/// on.
std::string unresolved_opening(const Results& results, const Comparisons& comparisons) {
  if (!results.environment.contains(kGateKey)) {
    return comparisons.size() == 1 ? "No verdict" : "No verdict on any workload";
  }
  const std::optional<double> percent = parse_real(results.environment.get(kGateKey, ""));
  const auto is_ruled_out = [&](const Comparison* comparison) {
    return percent && judge_slowdown(*comparison, *percent / 100) == Slowdown::ruled_out;
  };
  return std::ranges::all_of(comparisons, is_ruled_out)
             ? fmt::format("No slowdown past {:g}%", *percent)
             : (comparisons.size() == 1 ? "An estimate only" : "Estimates only");
}

/// `where` is "", or as in " on batch".
std::string change_sentence(const Results& results, const Comparison& comparison,
                            const std::string& where) {
  constexpr std::array kOpenings{"The new build is faster", "The new build is slower", "No change"};
  return fmt::format(
      "{}{}: {} the speed of the old.",
      comparison.verdict == Verdict::unresolved
          ? unresolved_opening(results, {&comparison})
          : kOpenings.at(static_cast<std::size_t>(comparison.verdict)),
      where, speedup_with_interval(comparison.speedup, comparison.interval, comparison.paired));
}

std::string change_headline(const Results& results, const Standing& standing,
                            std::int64_t workloads) {
  if (workloads == 1) {
    return change_sentence(results, *standing.comparisons.front(), "");
  }
  for (const Verdict verdict : {Verdict::slower, Verdict::faster, Verdict::same}) {
    if (standing.count(verdict) > 0) {
      return fmt::format("The new build is {}.",
                         verdict_counts(standing, verdict, "the old", workloads));
    }
  }
  const auto [lowest, highest] =
      std::ranges::minmax(standing.comparisons, {}, &Comparison::speedup);
  return fmt::format("{}. The {}estimates put the new build at {} to {} the speed of the old.",
                     unresolved_opening(results, standing.comparisons),
                     lowest->paired ? "" : "unpaired ", rounded_speedup(lowest->speedup),
                     rounded_speedup(highest->speedup));
}

/// The largest changes first.
void add_change_lines(std::vector<std::string>& lines, const Results& results,
                      Comparisons changed) {
  std::ranges::stable_sort(changed, std::greater(), [](const Comparison* comparison) {
    return std::abs(std::log(comparison->speedup));
  });
  changed.resize(std::min(changed.size(), kMaxChangeLines));
  for (const Comparison* comparison : changed) {
    lines.push_back(
        change_sentence(results, *comparison, " on " + name_text(comparison->workload)));
  }
}

}  // namespace

bool compares_old_with_new(const Results& results) {
  return results.compares_builds && !results.comparisons.empty();
}

Answer change_answer(const Results& results, std::int64_t workloads) {
  Standing standing{.backend = results.comparisons.front().backend};
  for (const Comparison& comparison : results.comparisons) {
    standing.comparisons.push_back(&comparison);
  }
  Answer answer{.headline = change_headline(results, standing, workloads)};
  if (wrong_backends(results).contains(standing.backend)) {
    answer.lines.push_back(
        std::exchange(answer.headline, "The new build gives wrong results, whatever its speed."));
  }
  if (workloads > 1) {
    add_change_lines(answer.lines, results, with_verdict(standing.comparisons, Verdict::slower));
    add_change_lines(answer.lines, results, with_verdict(standing.comparisons, Verdict::faster));
  }
  return answer;
}

}  // namespace torchlap::detail
